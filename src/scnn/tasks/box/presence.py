"""What false detections cost. A detection is right if its frame has a target and their IoU is above 0.5."""

from typing import Any

import torch
from torch import Tensor

CURVE_POINTS = 50


def _ranked(confidence: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each distinct confidence, from the highest, with the counts of right and of all detections that reach it."""
    values, place, counts = (-confidence.double()).unique(return_inverse=True, return_counts=True)
    return -values, torch.zeros_like(values).index_add_(0, place, right.double()).cumsum(0), counts.cumsum(0)


def best_threshold(confidence: Tensor, right: Tensor, targets: int) -> float:
    """The one with the highest F1, half-way to the next confidence below."""
    values, hits, shown = _ranked(confidence, right)
    best = int((hits / (shown + targets)).argmax())
    return (values[best].item() + (values[best + 1].item() if best + 1 < len(values) else 0)) / 2


def presence(confidence: Tensor, right: Tensor, present: Tensor, threshold: float) -> dict[str, Any]:
    """Percentages. `false_alarms` is the share of the frames without a target that get a box, if there are any."""
    shown, targets, absent = confidence >= threshold, int(present.sum()), int((~present).sum())
    found = int((shown & right).sum())
    _, hits, reached = _ranked(confidence, right)
    wrong = reached - hits
    points = torch.linspace(0, len(hits) - 1, CURVE_POINTS).round().long().unique()
    area = torch.trapezoid(*(torch.cat([hits.new_zeros(1), own]) for own in (hits, wrong))).item()
    return {
        "precision": 100 * found / max(1, int(shown.sum())),
        "recall": 100 * found / targets,
        "f1": 200 * found / (int(shown.sum()) + targets),
        "false_alarms": 100 * int((shown & ~present).sum()) / max(1, absent),
        "absent_frames": absent,
        "threshold": threshold,
        "auc": area / (hits[-1] * wrong[-1]).item() if hits[-1] and wrong[-1] else None,
        "curve": (100 * torch.stack([hits / targets, hits / reached], 1))[points].round(decimals=2).tolist(),
    }
