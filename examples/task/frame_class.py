"""A class for each frame."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from scnn.tasks import (
    Criterion,
    Decoder,
    Detections,
    Evaluator,
    Head,
    Metric,
    Presenter,
    Task,
    Term,
    share_of_hits,
)


class PooledHead(Head):
    def __init__(self, shape, classes):
        super().__init__()
        self.linear = nn.Linear(shape[0], len(classes))

    def forward(self, features):
        """Turn maps [F, C, H, W] into logits [F, classes]."""
        return self.linear(features.mean((2, 3)))


def cross_entropy(outputs):
    losses = F.cross_entropy(outputs.raw.float(), outputs.targets.nan_to_num(0).long(), reduction="none")
    return (losses * outputs.labelled).sum() / outputs.labelled.sum().clamp_min(1)


class ClassCriterion(Criterion):
    def terms(self, entropy=1.0):
        return {"entropy": Term(entropy, cross_entropy)}


class ClassDecoder(Decoder):
    def decode(self, head, raw):
        return raw.softmax(-1)

    def unpack(self, rows):
        confidence, classes = rows.max(-1)
        return Detections(confidence=confidence, classes=classes)


class ClassEvaluator(Evaluator):
    metric = Metric("accuracy", "Accuracy", "the share of frames with the right class, averaged over categories")

    def score(self, predictions, threshold):
        hits = [(labels, (detections.classes == labels.targets)[labels.labelled]) for labels, detections in predictions]
        return share_of_hits(hits)


class FrameClass(NamedTuple):
    frame: int
    time: float
    label: str
    confidence: float


class ClassPresenter(Presenter):
    record = FrameClass

    def __init__(self, classes):
        self.classes = classes

    def records(self, frame, time, detections, size, threshold):
        return [FrameClass(frame, time, self.classes[detections.classes], detections.confidence.item())]


class FrameClassTask(Task):
    label_kinds = ("class",)

    def __init__(self, classes):
        self.classes = list(classes)
        self.criterion = ClassCriterion()
        self.decoder = ClassDecoder()
        self.evaluator = ClassEvaluator()
        self.presenter = ClassPresenter(self.classes)

    @classmethod
    def settings_for(cls, clips):
        """Give the task and its head the classes that the labels have."""
        return {"classes": sorted({name for clip in clips for name in clip.names.tolist()})}

    def targets(self, clips):
        """Return each frame's class number, with NaN for a frame without a label."""
        all_targets = []
        for clip in clips:
            targets = torch.full([clip.frames], torch.nan)
            for frame, name in zip(clip.frame, clip.names, strict=True):
                targets[frame] = self.classes.index(name)
            all_targets.append(targets)
        return all_targets
