"""From a stream of frames to one detection for each: snippets, the tail, and skipped frames.

Evaluation and prediction both go through `track`, so they see the same snippets.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from scnn.errors import UserError

Detect = Callable[[Tensor], Tensor]  # uint8 [B, n, 3, H, W] -> [B, n, 5]


class Timed(Protocol):
    @property
    def time(self) -> float: ...


Frame = TypeVar("Frame", bound=Timed)


def track(
    frames: Iterable[Frame],
    pixels: Callable[[Frame], Tensor],
    detect: Detect,
    span: int,
    every: int = 1,
    batch: int = 1,
) -> Iterator[tuple[Frame, Tensor]]:
    """Yield each frame with its [5] detection. `pixels` gives a frame as uint8 [H, W, 3] at the detector's size.

    The detector sees every `every`-th frame and the last, `batch` snippets of `span` at a time. If the source breaks
    off, the frames before the break are still detected, and its error is raised after them.
    """
    if every < 1:
        raise UserError(f"detect_every must be at least 1, not {every}")
    failure: list[UserError] = []
    groups = _up_to_each_key(_until_failure(frames, failure), every)
    recent: deque[Tensor] = deque(maxlen=span)
    previous: tuple[float, Tensor] | None = None
    while chunk := list(islice(groups, span * batch)):
        detections = _detect_keys([pixels(group[-1]) for group in chunk], recent, detect, span)
        for (*skipped, key), detection in zip(chunk, detections, strict=True):
            if skipped and previous is not None:
                elapsed = torch.tensor([frame.time - previous[0] for frame in skipped])
                between = interpolate(previous[1], detection, elapsed / max(key.time - previous[0], 1e-9))
                yield from zip(skipped, between, strict=True)
            yield key, detection
            previous = key.time, detection
    if failure:
        raise failure[0]


def interpolate(before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
    """Detections [..., K, 5] at K fractions of the way between two of [..., 5]."""
    return torch.lerp(before[..., None, :], after[..., None, :], fractions[:, None].to(before.dtype))


def _until_failure(frames: Iterable[Frame], failure: list[UserError]) -> Iterator[Frame]:
    try:
        yield from frames
    except UserError as error:
        failure.append(error)


def _up_to_each_key(frames: Iterable[Frame], every: int) -> Iterator[list[Frame]]:
    group: list[Frame] = []
    for index, frame in enumerate(frames):
        group.append(frame)
        if index % every == 0:
            yield group
            group = []
    if group:
        yield group


def _detect_keys(images: list[Tensor], recent: deque[Tensor], detect: Detect, span: int) -> Tensor:
    recent.extend(images)
    tail = len(images) % span
    # A tail reaches back for a whole snippet and reports only its new frames. Nothing is padded.
    stacked = torch.stack(images[: len(images) - tail] + (list(recent) if tail else []))
    found = detect(stacked.unflatten(0, (-1, len(recent))).movedim(-1, 2)).flatten(0, 1).cpu()
    return torch.cat([found[: len(images) - tail], found[len(found) - tail :]])
