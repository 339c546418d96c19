"""The paper's mAP and mean IoU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from scnn.tasks.base import Labelled, Scores
from scnn.tasks.box.geometry import HIT_IOU, fit_trajectory, has_target, iou
from scnn.tasks.hits import hit_scores, percent

SUCCESS_THRESHOLDS = [step / 20 for step in range(21)]
FITTED_FRAMES = 16
METRIC = "the share of frames with IoU above 0.5"


def _fitted(boxes: Tensor, times: Tensor, degree: int) -> Tensor:
    pieces = []
    for start in range(0, len(boxes), FITTED_FRAMES):
        stop = min(start + FITTED_FRAMES, len(boxes))
        window = slice(max(0, stop - FITTED_FRAMES), stop)  # a tail reaches back, as a snippet does
        pieces.append(fit_trajectory(boxes[None, window], times[None, window], degree)[0, start - stop :])
    return torch.cat(pieces)


def accuracy(found: Sequence[tuple[Labelled, Tensor]], degree: int) -> Scores:
    """Over the frames that have a target. `degree` is that of the polynomial behind `map_fitted`."""
    overlaps = []
    for labels, detections in found:
        boxes = torch.stack([detections[:, :4], _fitted(detections[:, :4].nan_to_num(0), labels.times, degree)], 1)
        overlaps.append((labels, iou(boxes, labels.targets[:, None])[has_target(labels.targets)].nan_to_num(0)))
    raw, fitted = (hit_scores([(labels, own[:, kind] > HIT_IOU) for labels, own in overlaps]) for kind in (0, 1))
    every = torch.cat([own[:, 0] for _, own in overlaps])
    return raw | {
        "metric": METRIC,
        "map_fitted": fitted["map"],
        "mean_iou": percent(every),
        "success": [percent(every > threshold) for threshold in SUCCESS_THRESHOLDS],
    }
