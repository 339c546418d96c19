"""What false detections of a single target cost. The task says which detections are right.

A target that is shown in the wrong place is a false detection. With `misplaced_are_missed` it is a miss too, as in
COCO; TrackNet counts as missed only the targets for which nothing is shown.
"""

from typing import Any

import torch
from torch import Tensor

CURVE_POINTS = 50


def _ranked(confidence: Tensor, right: Tensor, present: Tensor, misplaced_are_missed: bool) -> tuple[Tensor, ...]:
    """Each distinct confidence, from the highest, with the counts of right, shown and missed at that threshold."""
    values, place, counts = (-confidence.double()).unique(return_inverse=True, return_counts=True)
    hits, placed = (torch.zeros_like(values).index_add_(0, place, own.double()).cumsum(0) for own in (right, present))
    return -values, hits, counts.cumsum(0), present.sum() - (hits if misplaced_are_missed else placed)


def best_threshold(confidence: Tensor, right: Tensor, present: Tensor, misplaced_are_missed: bool = True) -> float:
    """The one with the highest F1, half-way to the next confidence below."""
    values, hits, shown, missed = _ranked(confidence, right, present, misplaced_are_missed)
    best = int((hits / (shown + hits + missed)).argmax())
    return (values[best].item() + (values[best + 1].item() if best + 1 < len(values) else 0)) / 2


def presence(
    confidence: Tensor, right: Tensor, present: Tensor, threshold: float, misplaced_are_missed: bool = True
) -> dict[str, Any]:
    """Percentages. `false_alarms` is the share of the frames without a target that get a box, if there are any."""
    shown, absent = confidence >= threshold, int((~present).sum())
    found = int((shown & right).sum())
    wanted = int(present.sum()) if misplaced_are_missed else found + int((present & ~shown).sum())
    _, hits, reached, missed = _ranked(confidence, right, present, misplaced_are_missed)
    wrong = reached - hits
    points = torch.linspace(0, len(hits) - 1, CURVE_POINTS).round().long().unique()
    area = torch.trapezoid(*(torch.cat([hits.new_zeros(1), own]) for own in (hits, wrong))).item()
    curve = 100 * torch.stack([hits / (hits + missed).clamp_min(1), hits / reached], 1)
    return {
        "precision": 100 * found / max(1, int(shown.sum())),
        "recall": 100 * found / max(1, wanted),
        "f1": 200 * found / max(1, int(shown.sum()) + wanted),
        "false_alarms": 100 * int((shown & ~present).sum()) / max(1, absent),
        "absent_frames": absent,
        "threshold": threshold,
        "auc": area / (hits[-1] * wrong[-1]).item() if hits[-1] and wrong[-1] else None,
        "curve": curve[points].round(decimals=2).tolist(),
    }
