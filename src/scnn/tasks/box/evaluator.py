"""The paper's mAP, the mean IoU, and what false detections cost."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from typing_extensions import override

from scnn.tasks import ClipLabels, Detections, Evaluator, Metric, Prediction, Scores, share_of_hits
from scnn.tasks.geometry import HIT_IOU, fit_trajectory, has_target, iou
from scnn.tasks.presence import best_threshold, outcomes, presence
from scnn.tasks.scores import percent

SUCCESS_THRESHOLDS = [step / 20 for step in range(21)]
FITTED_FRAMES = 16


class BoxEvaluator(Evaluator):
    """Scores one box a frame. `degree` is that of the polynomial behind `map_fitted`."""

    metric = Metric("map", "mAP", "the share of frames with IoU above 0.5")
    objective = "mean_iou"
    logged = ("hit_rate", "mean_iou")

    def __init__(self, degree: int) -> None:
        self.degree = degree

    @override
    def score(self, predictions: Sequence[Prediction], threshold: float) -> Scores:
        overlaps = [(labels, _overlaps(labels, detections.boxes)) for labels, detections in predictions]
        scores = share_of_hits([(labels, ious > HIT_IOU) for labels, ious in overlaps])
        fitted_hits = [
            (labels, _overlaps(labels, self._fitted(detections.boxes, labels.times)) > HIT_IOU)
            for labels, detections in predictions
        ]
        all_overlaps = torch.cat([ious for _, ious in overlaps])
        others = {"mean_iou": percent(all_overlaps), "map_fitted": share_of_hits(fitted_hits).value}
        details = {
            "success": [percent(all_overlaps > least) for least in SUCCESS_THRESHOLDS],
            "presence": presence(outcomes(predictions, _is_right), threshold),
        }
        return replace(scores, others=scores.others | others, details=details)

    @override
    def choose_threshold(self, predictions: Sequence[Prediction]) -> float:
        return best_threshold(outcomes(predictions, _is_right))

    @override
    def baselines(self, training: Sequence[ClipLabels], scored: Sequence[ClipLabels]) -> dict[str, Scores]:
        """Guess the mean training box, and each clip's last one, or the mean if its video was held out."""
        known = [(labels, boxes) for labels in training if len(boxes := labels.targets[has_target(labels.targets)])]
        if not known:
            return {}
        mean = torch.cat([boxes for _, boxes in known]).mean(0)
        last_of_clip = {labels.clip: boxes[-1] for labels, boxes in known}
        last_of_video = {labels.video: boxes[-1] for labels, boxes in known}
        last = [last_of_clip.get(labels.clip, last_of_video.get(labels.video, mean)) for labels in scored]
        return {
            name: self.score(list(map(constant_prediction, scored, boxes)), threshold=0)
            for name, boxes in (("mean_box", [mean] * len(scored)), ("last_box", last))
        }

    def _fitted(self, boxes: Tensor, times: Tensor) -> Tensor:
        pieces = []
        for start in range(0, len(boxes), FITTED_FRAMES):
            stop = min(start + FITTED_FRAMES, len(boxes))
            window = slice(max(0, stop - FITTED_FRAMES), stop)  # a tail reaches back, as a snippet does
            fitted = fit_trajectory(boxes[None, window].nan_to_num(0), times[None, window], self.degree)
            pieces.append(fitted[0, start - stop :])
        return torch.cat(pieces)


def constant_prediction(labels: ClipLabels, box: Tensor) -> Prediction:
    """Predict the same box [4] on every frame of a clip."""
    frames = len(labels.targets)
    return Prediction(labels, Detections(torch.ones(frames), box.expand(frames, 4)))


def _overlaps(labels: ClipLabels, boxes: Tensor) -> Tensor:
    """Return the IoU on each frame that has a target."""
    return iou(boxes, labels.targets)[has_target(labels.targets)].nan_to_num(0)


def _is_right(prediction: Prediction) -> Tensor:
    return iou(prediction.detections.boxes, prediction.labels.targets) > HIT_IOU
