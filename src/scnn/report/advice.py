"""What footage asks of a detector: how large its target is, and what skipping would cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from scnn.data.clip import Clip
from scnn.data.index import Index
from scnn.data.splits import unbroken_runs
from scnn.tasks.geometry import HIT_IOU, iou

STEPS = (2, 4, 8, 16)
POINT_TOLERANCE = 1 / 128  # of the frame's width
SMALL_TARGET = 8  # pixels across, which is a cell at the finest stride
CHEAP_SKIPPING = 95  # the hit rate that a perfect detector must keep
LONGEST_MATCHED_STEP = 4
STACKED_FRAMES = 4  # skipping must serve as many with one pass, or stacking is the faster
MOST_MOVING_CELLS = 0.4  # beyond this share, computing only where a snippet moves saves too little
LONGEST_SPARSE_STEP = 4  # a longer step makes a snippet last so long that more of it moves
LARGEST_FOLLOWED = 0.05  # of the frame's area: a window three targets wide then saves little


class Advice(NamedTuple):
    """What kind of footage it is, and the overrides that suit that kind."""

    footage: str
    overrides: list[str]


def _object_sizes(clips: Sequence[Clip]) -> np.ndarray:
    """Return every object's width and height, in fractions of its frame."""
    sizes = np.concatenate([clip.labels.counted.box[:, 2:] / clip.size for clip in clips])
    return sizes[~np.isnan(sizes[:, 0])]


def target_at_input(clips: Sequence[Clip], height: int, width: int) -> list[float] | None:
    """Return the median target's width and height at the network's input, if the labels have sizes."""
    sizes = _object_sizes(clips)
    return (np.median(sizes, 0) * (width, height)).round(1).tolist() if sizes.any() else None


def _tracks(clip: Clip) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each object's times [n] and boxes [n, 4], NaN where it is hidden. Several objects need their ids."""
    if clip.labels.has_classes or not clip.labels.labelled.all():
        return
    if not clip.labels.has_several:
        for start, stop in unbroken_runs(clip):
            yield clip.times[start:stop], clip.targets()[start:stop]
        return
    counted = ~clip.labels.ignored
    for name in set(clip.labels.id[counted]) - {""}:
        rows = counted & (clip.labels.id == name)
        frames = clip.labels.frame[rows]
        boxes = np.full((frames[-1] - frames[0] + 1, 4), np.nan)
        boxes[frames - frames[0]] = clip.annotations.boxes[rows]
        yield clip.times[frames[0] : frames[-1] + 1], boxes


def _hits_when_skipping(clip: Clip, times: np.ndarray, targets: np.ndarray, every: int) -> np.ndarray:
    visible = ~np.isnan(targets[:, 0])
    keys = [key for key in sorted({*range(0, len(times), every), len(times) - 1}) if visible[key]]
    if not keys:
        return np.zeros(visible.sum(), bool)
    guesses = np.stack([np.interp(times, times[keys], column) for column in targets[keys].T], 1)
    if clip.labels.has_points:
        errors = np.hypot(*((guesses - targets)[:, :2] * clip.size).T)
        return errors[visible] <= POINT_TOLERANCE * clip.size[0]
    return (iou(torch.from_numpy(guesses), torch.from_numpy(targets)) > HIT_IOU).numpy()[visible]


def skipping_scores(clips: Sequence[Clip]) -> dict[int, float]:
    """Return, for some k, the hit rate of a perfect detector on every k-th frame, with the rest interpolated."""
    tracks = [(clip, times, targets) for clip in clips for times, targets in _tracks(clip)]
    scores = {}
    for every in STEPS:
        hits = np.concatenate([np.zeros(0, bool), *(_hits_when_skipping(*track, every) for track in tracks)])
        if len(hits):
            scores[every] = round(100 * hits.mean(), 1)
    return scores


def small_target_warnings(target: list[float] | None, height: int, width: int) -> list[str]:
    """Warn if the median target is smaller than a cell at the network's input."""
    if not target or min(target) >= SMALL_TARGET:
        return []
    return [f"the median target is only {target[0]:g} by {target[1]:g} px at the input of {width}x{height}"]


def advise(
    index: Index, skipping: dict[int, float], camera_moves: bool, sparse_pays: bool, height: int, width: int
) -> Advice:
    """Choose the way to share work between frames, as the README's table does and for its measured reasons."""
    sizes = _object_sizes(index.clips)
    cheap = [every for every, score in skipping.items() if score >= CHEAP_SKIPPING]
    larger_input = _larger_input(index.clips, height, width)
    is_sparse = sparse_pays and not camera_moves
    if index.kind == "objects":
        # Objects must be matched from one detected frame to the next, which fails sooner than interpolation does.
        every = min(max(cheap, default=1), LONGEST_MATCHED_STEP) if skipping else LONGEST_MATCHED_STEP
        return Advice(
            "Many objects", [*larger_input, "scheme=sparse" if is_sparse else "scnn.m=null", f"detect_every={every}"]
        )
    if index.kind == "box" and camera_moves and len(sizes) and np.median(sizes.prod(1)) < LARGEST_FOLLOWED:
        return Advice("One small target from a moving camera", ["scheme=follow"])
    every = max(cheap, default=1)
    if every < STACKED_FRAMES and not camera_moves:
        scheme = "scheme=sparse" if is_sparse else "scheme=stack"
        return Advice("One fast target before a fixed camera", [*larger_input, scheme])
    if is_sparse:
        step = f"detect_every={min(every, LONGEST_SPARSE_STEP)}"
        return Advice("One slower target before a fixed camera", [*larger_input, "scheme=sparse", step])
    return Advice("Any other single target", [*larger_input, "scnn.m=null", f"detect_every={every}"])


def _larger_input(clips: Sequence[Clip], height: int, width: int) -> list[str]:
    target = target_at_input(clips, height, width)
    if not target or min(target) >= SMALL_TARGET:
        return []
    footage_width = float(np.median([clip.size[0] for clip in clips]))
    zoom = min(SMALL_TARGET / max(min(target), 0.1), 2, footage_width / width)
    sides = [f"size.height={16 * round(zoom * height / 16)}", f"size.width={16 * round(zoom * width / 16)}"]
    return [*(sides if zoom > 1.1 else []), "head.stride=8"]
