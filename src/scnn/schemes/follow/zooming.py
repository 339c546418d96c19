"""The window network's side: the windows that it trains on, and those that it is run on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.schemes.follow.aligning import Track
from scnn.schemes.follow.finding import FINDER_CHANCE
from scnn.schemes.follow.windows import cut, into_window, out_of_window, size_of
from scnn.schemes.skipping import skipping
from scnn.schemes.streaming import FrameLike, Passes, in_snippets
from scnn.tasks.detections import Detections

# Where training windows lie: each kind's share, and its deviation from the target in target sizes.
SHARES, DEVIATIONS = (0.4, 0.35, 0.15, 0.1), (0.15, 0.45, 4.0, None)  # the last lie anywhere
ALIGNED_SHARES = (0.65, 0.2, 0.1, 0.05)
SIZE_DEVIATION = 0.25  # of its logarithm


@dataclass
class Window:
    """A frame of the window network. It is cut only if its pixels are asked for."""

    frame: Any
    row: np.ndarray
    side: int
    sizes: float

    @property
    def time(self) -> float:
        """The frame's time."""
        return self.frame.time

    @property
    def extent(self) -> float:
        """The window's side in the frame's pixels."""
        return min(self.sizes * size_of(self.row), 2 * max(self.frame.original.shape))

    @cached_property
    def pixels(self) -> Tensor:
        """The window as uint8 [side, side, 3]."""
        return torch.from_numpy(cut(self.frame.original, self.row[:2], self.extent / self.side, self.side, self.side))

    def in_frame(self, detection: Detections) -> np.ndarray:
        """Turn a detection in the window into a box in the frame's pixels, followed by its confidence."""
        box = out_of_window(detection.boxes.double().numpy(), self.row[:2], self.extent)
        return np.append(box, detection.confidence.item())


def looked_at(frame: Any, boxes: np.ndarray, passes: Passes, side: int, sizes: float) -> np.ndarray:
    """Let the window network correct each of the boxes [K, 4]. Return them with its confidence, as [K, 5]."""
    windows = [Window(frame, box, side, sizes) for box in boxes]
    detections = passes.detect([[window] for window in windows])
    return np.array(list(map(Window.in_frame, windows, detections)))


def along(
    path: Iterable[tuple[FrameLike, np.ndarray]], passes: Passes, span: int, every: int, side: int, sizes: float
) -> Iterator[tuple[FrameLike, np.ndarray]]:
    """Yield the path with the window network's boxes and confidence. Between its windows, they are interpolated."""

    def interpolate(before: Detections, after: Detections, fractions: Tensor) -> Detections:
        confidence = torch.lerp(before.confidence, after.confidence, fractions)
        return Detections(confidence, torch.lerp(before.boxes, after.boxes, fractions[:, None]))

    windows = (Window(frame, row, side, sizes) for frame, row in path)
    detect = partial(in_snippets, passes=passes, span=span)
    for window, detection in skipping(windows, detect, interpolate, every, looks_for_cuts=False):
        yield window.frame, np.append(window.in_frame(detection), window.row[FINDER_CHANCE])


def example(
    frames: Sequence[Any], targets: np.ndarray, random: np.random.Generator, side: int, sizes: float
) -> tuple[np.ndarray, np.ndarray]:
    """Cut training windows that start near the first frame's target, or away from it, and are aligned from there."""
    shape = np.array(frames[0].shape[1::-1])
    boxes = targets * np.tile(shape, 2)
    deviation = DEVIATIONS[random.choice(len(SHARES), p=SHARES if len(frames) == 1 else ALIGNED_SHARES)]
    start = boxes[0].copy()
    if deviation is None:
        start[:2] = random.uniform(0, shape)
    else:
        start[:2] += size_of(start) * random.normal(0, deviation, 2)
    extent = sizes * size_of(start) * np.exp(random.normal(0, SIZE_DEVIATION))
    later_centres = Track(frames[0], start).through(frames[1:]).centres if len(frames) > 1 else []
    centres = np.array([start[:2], *later_centres])
    pixels = [cut(frame, centre, extent / side, side, side) for frame, centre in zip(frames, centres, strict=True)]
    seen = into_window(boxes, centres, np.full(len(boxes), extent))
    seen[(abs(seen[:, :2] - 0.5) > 0.5).any(1)] = np.nan
    return np.stack(pixels), seen.astype(np.float32)
