"""What footage asks of a detector: how large its target is, and what skipping would cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from scnn.data.clip import Clip
from scnn.data.splits import unbroken_runs
from scnn.tasks.box.geometry import HIT_IOU, iou

STEPS = (2, 4, 8, 16)
POINT_TOLERANCE = 1 / 128  # of the frame's width
SMALL_TARGET = 8  # pixels across, which is a cell at the finest stride


def _visible(clips: Sequence[Clip]) -> np.ndarray:
    """Every object's width and height, in fractions of its frame."""
    return np.concatenate([clip.labels.counted.box[:, 2:] / clip.size for clip in clips])


def target_at_input(clips: Sequence[Clip], height: int, width: int) -> list[float] | None:
    sizes = _visible(clips)
    return (np.median(sizes, 0) * (width, height)).round(1).tolist() if sizes.any() else None


def skipping_scores(clips: Sequence[Clip]) -> dict[int, float]:
    """By k: the hit rate of a perfect detector on every k-th frame, with the frames between interpolated."""
    hits: dict[int, list[np.ndarray]] = {every: [] for every in STEPS}
    for clip in clips:
        for start, stop in unbroken_runs(clip) if clip.labelled.all() and not clip.labels.has_several else ():
            targets, times = clip.targets()[start:stop], clip.times[start:stop]
            shown = ~np.isnan(targets[:, 0])
            for every in STEPS:
                keys = [key for key in sorted({*range(0, len(times), every), len(times) - 1}) if shown[key]]
                found = np.stack(
                    [np.interp(times, times[keys], own) if keys else times * np.nan for own in targets[keys].T], 1
                )
                if clip.labels.has_points:
                    right = np.hypot(*((found - targets)[:, :2] * clip.size).T) <= POINT_TOLERANCE * clip.size[0]
                else:
                    right = (iou(torch.from_numpy(found), torch.from_numpy(targets)) > HIT_IOU).numpy()
                hits[every].append(right[shown])
    return {
        every: round(100 * joined.mean(), 1)
        for every, own in hits.items()
        if own and len(joined := np.concatenate(own))
    }


def advise(clips: Sequence[Clip], found: dict[str, Any], height: int, width: int) -> tuple[list[str], list[str]]:
    """Warnings, and the overrides that suit the footage."""
    warnings, overrides = [], []
    if (target := found["target_at_input"]) and min(target) < SMALL_TARGET:
        warnings.append(f"the median target is only {target[0]:g} by {target[1]:g} px at the input of {width}x{height}")
        zoom = min(SMALL_TARGET / max(min(target), 0.1), 2, float(np.median([clip.size[0] for clip in clips])) / width)
        if zoom > 1.1:
            overrides += [
                f"size.height={16 * round(zoom * height / 16)}",
                f"size.width={16 * round(zoom * width / 16)}",
            ]
        overrides.append("head.stride=8")
    # SCNN's default gains less than two times, so any skipping that costs this little is the better buy.
    if cheap := [every for every, score in found["skipping"].items() if score >= 95]:
        overrides += ["scnn.m=null", f"detect_every={max(cheap)}"]
    return warnings, overrides
