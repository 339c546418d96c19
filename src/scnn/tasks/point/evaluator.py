"""The share of points that lie near their target."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from typing_extensions import override

from scnn.tasks import ClipLabels, Evaluator, Metric, Prediction, Scores, share_of_hits
from scnn.tasks.box.evaluator import constant_prediction
from scnn.tasks.geometry import has_target
from scnn.tasks.presence import Outcomes, best_threshold, outcomes, precision_and_recall, presence


class PointEvaluator(Evaluator):
    """A hit lies within `tolerance` of the frame's width."""

    objective = "hit_rate"

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.metric = Metric("map", "mAP", f"the share of points within 1/{1 / tolerance:.4g} of the frame's width")

    @override
    def score(self, predictions: Sequence[Prediction], threshold: float) -> Scores:
        hits = [(clip.labels, self._is_right(clip)[has_target(clip.labels.targets)]) for clip in predictions]
        scores, judged = share_of_hits(hits), outcomes(predictions, self._is_right)
        median_error = torch.cat(list(map(_errors, predictions))).nanmedian().item()
        details = {"presence": presence(judged, threshold), "tracknet": _as_tracknet_counts(judged, threshold)}
        return replace(scores, others=scores.others | {"median_error": median_error}, details=details)

    @override
    def choose_threshold(self, predictions: Sequence[Prediction]) -> float:
        return best_threshold(outcomes(predictions, self._is_right))

    @override
    def baselines(self, training: Sequence[ClipLabels], scored: Sequence[ClipLabels]) -> dict[str, Scores]:
        mean = torch.cat([labels.targets for labels in training] or [torch.zeros(1, 4)]).nanmean(0)
        return {"mean_point": self.score([constant_prediction(labels, mean) for labels in scored], threshold=0)}

    def _is_right(self, prediction: Prediction) -> Tensor:
        return _errors(prediction) <= self.tolerance * prediction.labels.size[0]


def _errors(prediction: Prediction) -> Tensor:
    """Return each frame's error in the footage's pixels, or NaN where it has no target."""
    labels, detections = prediction
    offsets = detections.boxes[:, :2].nan_to_num(0) - labels.targets[:, :2]
    return (offsets * torch.tensor(labels.size)).norm(dim=1)


def _as_tracknet_counts(judged: Outcomes, threshold: float) -> dict[str, float | None]:
    """TrackNet counts a target as missed only if no point is shown, so a wrong point costs it no recall."""
    shown = judged.confidence >= threshold
    hits, missed = int((shown & judged.right).sum()), int((judged.present & ~shown).sum())
    return precision_and_recall(hits, int(shown.sum()), hits + missed)
