"""COCO's AP, and what false detections cost."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from scnn.tasks import Evaluator, Metric, Prediction, Scores
from scnn.tasks.objects.coco import Evaluation, documents
from scnn.tasks.objects.targets import is_scored
from scnn.tasks.presence import best_threshold, percentage, presence
from scnn.tasks.scores import ClipScore


class ObjectsEvaluator(Evaluator):
    """Scores objects of these classes with pycocotools."""

    metric = Metric("map", "mAP", "COCO's AP50", by_clip="each clip's AP50, averaged by their frames")
    objective = "ap"
    logged = ("ap", "hit_rate")

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    @override
    def score(self, predictions: Sequence[Prediction], threshold: float) -> Scores:
        evaluation = Evaluation(predictions, self.classes, only_ap50=False)
        ap50, ap = evaluation.ap_by_class(only_ap50=True), evaluation.ap_by_class(only_ap50=False)
        judged, is_empty = evaluation.outcomes(), ~_has_objects(predictions)
        threshold = max(threshold, 1e-9)  # a confidence of 0 is no detection
        shows_any = torch.cat(
            [(detections.confidence[labels.labelled] >= threshold).any(1) for labels, detections in predictions]
        )
        empty_frames = int(is_empty.sum())
        false_alarms = percentage(int((shows_any & is_empty).sum()), empty_frames)
        return Scores(
            fmean(ap50.values()),
            frames=len(is_empty),
            others={"ap": fmean(ap.values()), "hit_rate": 100 * int(judged.right.sum()) / int(judged.present.sum())},
            by_category=ap50,
            by_clip=self._by_clip(predictions),
            details={
                "ap_by_class": ap,
                "presence": presence(judged, threshold) | {"false_alarms": false_alarms, "absent_frames": empty_frames},
            },
        )

    @override
    def choose_threshold(self, predictions: Sequence[Prediction]) -> float:
        return best_threshold(Evaluation(predictions, self.classes, only_ap50=True).outcomes())

    @override
    def files(self, predictions: Sequence[Prediction]) -> dict[str, Any]:
        labels, results = documents(predictions, self.classes)
        return {"coco_labels.json": labels, "coco.json": results}

    def _by_clip(self, predictions: Sequence[Prediction]) -> dict[str, ClipScore]:
        scores = {}
        for name, labels in {labels.clip: labels for labels, _ in predictions}.items():
            segments = [prediction for prediction in predictions if prediction.labels.clip == name]
            if (has_objects := _has_objects(segments)).any():
                ap50 = Evaluation(segments, self.classes, only_ap50=True).ap_by_class(only_ap50=True)
                scores[name] = ClipScore(fmean(ap50.values()), len(has_objects), labels.video, labels.frame_rate)
        return scores


def _has_objects(predictions: Sequence[Prediction]) -> Tensor:
    """Tell for each labelled frame whether it has an object that counts."""
    return torch.cat([is_scored(labels.targets[labels.labelled]).any(1) for labels, _ in predictions])
