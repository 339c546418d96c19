"""Detecting on every k-th frame and the last, and interpolating between. It wraps any scheme's stream."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from scnn.errors import UserError, require_range
from scnn.schemes.cuts import find_cuts
from scnn.tasks.base import Stream
from scnn.tasks.detections import Detections

Item = TypeVar("Item")
Interpolate = Callable[[Detections, Detections, Tensor], Detections]  # as a tracker's, with its threshold given
LARGEST_STEP = 4096


def require_frame_step(every: int) -> None:
    """Refuse a value of `detect_every` that is out of range."""
    require_range("detect_every", every, 1, LARGEST_STEP)


def mark_key_frames(frames: Iterable[Item], every: int) -> Iterator[tuple[Item, bool]]:
    """Yield each frame and whether it is a key frame. If the source breaks off, its last good frame is one."""
    waiting: list[Item] = []  # a frame to skip, until it is known not to be the last
    failure = None
    try:
        for number, frame in enumerate(frames):
            if waiting:
                yield waiting.pop(), False
            if number % every:
                waiting.append(frame)
            else:
                yield frame, True
    except UserError as error:
        failure = error
    if waiting:
        yield waiting.pop(), True
    if failure is not None:
        raise failure


def skipping(
    frames: Iterable[Any],
    detect: Callable[[Iterable[Any]], Stream],
    interpolate: Interpolate,
    every: int,
    batch: int = 1,
    looks_for_cuts: bool = True,
) -> Stream:
    """Yield every frame with its detections, of which `detect` finds those of the key frames.

    The gaps before `batch` key frames are filled at once. If the source breaks off, the frames before the break are
    still detected, and its error is raised after them.
    """
    require_frame_step(every)
    failures: list[UserError] = []
    gaps: deque[list[Any]] = deque()  # the frames skipped before each key frame that awaits its detections

    def key_frames() -> Iterator[Any]:
        skipped: list[Any] = []
        try:
            for frame, is_key in mark_key_frames(frames, every):
                if is_key:
                    gaps.append(skipped)
                    skipped = []
                    yield frame
                else:
                    skipped.append(frame)
        except UserError as error:
            failures.append(error)

    detected, previous = detect(key_frames()), None
    while keys := list(islice(detected, batch if every > 1 else 1)):
        their_gaps = [gaps.popleft() for _ in keys]
        guesses = iter(_fill([previous or keys[0], *keys], their_gaps, interpolate, looks_for_cuts))
        for gap, previous in zip(their_gaps, keys, strict=True):
            yield from zip(gap, guesses, strict=False)
            yield previous
    if failures:
        raise failures[0]


def _fill(
    keys: Sequence[tuple[Any, Detections]],
    gaps: Sequence[Sequence[Any]],
    interpolate: Interpolate,
    looks_for_cuts: bool,
) -> Iterable[Detections]:
    """Return the detections of all frames in the gaps, of which there is one between each two key frames."""
    if not any(gaps):
        return ()
    key_frames, key_detections = zip(*keys, strict=True)
    cuts = find_cuts(key_frames, gaps) if looks_for_cuts else [None] * len(gaps)
    earlier, later, fractions = [], [], []
    for number, (gap, cut) in enumerate(zip(gaps, cuts, strict=True)):
        start, end = key_frames[number].time, key_frames[number + 1].time
        for place, frame in enumerate(gap):
            # Across a cut, a frame keeps to the key frame of its own scene.
            earlier.append(number if cut is None or place < cut else number + 1)
            later.append(number + 1 if cut is None or place >= cut else number)
            fractions.append((frame.time - start) / max(end - start, 1e-9))
    stacked = Detections.stack(key_detections)
    return interpolate(stacked[torch.tensor(earlier)], stacked[torch.tensor(later)], torch.tensor(fractions))
