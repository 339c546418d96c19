"""What false detections cost. The task says which detections are right.

A target that is shown in the wrong place is a false detection and a miss, as in COCO.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scnn.tasks.geometry import has_target
from scnn.tasks.scores import Prediction

CURVE_POINTS = 50


class Outcomes(NamedTuple):
    """Three tensors with an entry for each detection."""

    confidence: Tensor
    right: Tensor
    present: Tensor  # whether there is a target to find


def outcomes(predictions: Sequence[Prediction], is_right: Callable[[Prediction], Tensor]) -> Outcomes:
    """Collect the outcome of each labelled frame, for a task with one target."""
    confidence = torch.cat([detections.confidence for _, detections in predictions]).nan_to_num(0)
    right = torch.cat([is_right(prediction) for prediction in predictions])
    present = torch.cat([has_target(labels.targets) for labels, _ in predictions])
    labelled = torch.cat([labels.labelled for labels, _ in predictions])
    return Outcomes(confidence[labelled], right[labelled], present[labelled])


def percentage(count: int, total: int) -> float | None:
    """Return a share in percent, or None where there is nothing to take a share of."""
    return 100 * count / total if total else None


def _ranked(confidence: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each distinct confidence, from the highest, with the counts of right and shown detections there."""
    values, place, counts = (-confidence.double()).unique(return_inverse=True, return_counts=True)
    hits = torch.zeros_like(values).index_add_(0, place, right.double())
    return -values, hits.cumsum(0), counts.cumsum(0)


def best_threshold(judged: Outcomes) -> float:
    """Return the threshold with the highest F1, half-way to the next confidence below."""
    values, hits, shown = _ranked(judged.confidence, judged.right)
    best = int((hits / (shown + judged.present.sum())).argmax())
    return (values[best].item() + (values[best + 1].item() if best + 1 < len(values) else 0)) / 2


def precision_and_recall(hits: int, shown: int, targets: int) -> dict[str, float | None]:
    """Return precision, recall and F1 in percent, from the counts of right and shown detections and of targets."""
    return {
        "precision": percentage(hits, shown),
        "recall": percentage(hits, targets),
        "f1": percentage(2 * hits, shown + targets),
    }


def presence(judged: Outcomes, threshold: float) -> dict[str, Any]:
    """Score the detections that reach the threshold. `false_alarms` is over the frames without a target."""
    confidence, right, present = judged
    shown, targets, absent = confidence >= threshold, int(present.sum()), int((~present).sum())
    _, hits, reached = _ranked(confidence, right)
    wrong = reached - hits
    zero = hits.new_zeros(1)
    area = torch.trapezoid(torch.cat([zero, hits]), torch.cat([zero, wrong])).item()
    curve = 100 * torch.stack([hits / max(1, targets), hits / reached], 1)
    points = torch.linspace(0, len(hits) - 1, CURVE_POINTS).round().long().unique()
    return precision_and_recall(int((shown & right).sum()), int(shown.sum()), targets) | {
        "false_alarms": percentage(int((shown & ~present).sum()), absent),
        "absent_frames": absent,
        "threshold": threshold,
        "auc": area / (hits[-1] * wrong[-1]).item() if hits[-1] and wrong[-1] else None,
        "curve": curve[points].round(decimals=2).tolist(),
    }
