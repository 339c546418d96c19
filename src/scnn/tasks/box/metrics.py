"""The paper's mAP and mean IoU."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from scnn.tasks.base import Labelled, Scores
from scnn.tasks.box.geometry import HIT_IOU, fit_trajectory, has_target, iou

SUCCESS_THRESHOLDS = [step / 20 for step in range(21)]
FITTED_FRAMES = 16


def _percent(values: Tensor) -> float:
    return 100 * values.double().mean().item()


def _fitted(boxes: Tensor, times: Tensor, degree: int) -> Tensor:
    pieces = []
    for start in range(0, len(boxes), FITTED_FRAMES):
        stop = min(start + FITTED_FRAMES, len(boxes))
        window = slice(max(0, stop - FITTED_FRAMES), stop)  # a tail reaches back, as a snippet does
        pieces.append(fit_trajectory(boxes[None, window], times[None, window], degree)[0, start - stop :])
    return torch.cat(pieces)


def accuracy(found: Sequence[tuple[Labelled, Tensor]], degree: int) -> Scores:
    """Over the frames that have a target. `degree` is that of the polynomial behind `map_fitted`."""
    by_category: dict[str, list[Tensor]] = {}
    clips: Scores = {}
    for labels, detections in found:
        boxes = torch.stack([detections[:, :4], _fitted(detections[:, :4].nan_to_num(0), labels.times, degree)], 1)
        overlaps = iou(boxes, labels.targets[:, None])[has_target(labels.targets)].nan_to_num(0)
        if len(overlaps):
            by_category.setdefault(labels.category, []).append(overlaps)
            about = {"frame_rate": labels.frame_rate, "category": labels.category}
            clip = clips.setdefault(labels.clip, {"frames": 0, "hits": 0} | about)
            clip["frames"] += len(overlaps)
            clip["hits"] += int((overlaps[:, 0] > HIT_IOU).sum())
    joined = {name: torch.cat(parts) for name, parts in sorted(by_category.items())}
    categories = {name: _percent(own[:, 0] > HIT_IOU) for name, own in joined.items()}
    every = torch.cat(list(joined.values()))[:, 0]
    return {
        "map": fmean(categories.values()),
        "map_fitted": fmean(_percent(own[:, 1] > HIT_IOU) for own in joined.values()),
        "hit_rate": _percent(every > HIT_IOU),
        "mean_iou": _percent(every),
        "frames": len(every),
        "categories": categories,
        "clips": clips,
        "success": [_percent(every > threshold) for threshold in SUCCESS_THRESHOLDS],
    }
