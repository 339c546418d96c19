"""Accuracy by how far the target moves, which decides whether frames can share their work."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from scnn.tasks import ClipLabels, Prediction, Task

PATH_FRAMES = 16  # the paper's snippet, whatever a run's N is, so that all runs share their bins
BINS = {"slow": (0.0, 0.7), "medium": (0.7, 1.5), "fast": (1.5, math.inf)}  # of the path, in the target's sizes
POINT_SIZE = 1 / 64  # of the frame's width: a point has no size, and this is the width of its default tolerance


def path_lengths(labels: ClipLabels) -> Tensor:
    """Return the path [n] that each frame's target travels in the 16 frames around it, in its own sizes.

    Of several objects the median counts, and each is taken to move to the nearest one in the next frame. The path
    is NaN where no two adjacent frames near it have a target.
    """
    width, height = labels.size
    boxes = labels.targets[..., :4].reshape(len(labels.targets), -1, 4) * torch.tensor([width, height] * 2)
    centres, sizes = boxes[..., :2], boxes[..., 2:].prod(-1).sqrt()
    sizes = sizes.where(sizes != 0, POINT_SIZE * width)
    distances = (centres[:-1, :, None] - centres[1:, None]).norm(dim=-1)  # [n - 1, objects, next frame's objects]
    nearest = distances.nan_to_num(math.inf).amin(-1)
    steps = (nearest.where(nearest.isfinite(), math.nan) / sizes[:-1]).nanmedian(-1).values
    padded = F.pad(steps, (PATH_FRAMES // 2, PATH_FRAMES // 2 - 1), value=math.nan)
    return (PATH_FRAMES - 1) * padded.unfold(0, PATH_FRAMES - 1, 1).nanmean(-1)


def _stretches(prediction: Prediction, is_chosen: Tensor) -> Iterator[Prediction]:
    """Yield each stretch of adjacent chosen frames as a prediction of its own."""
    labels, detections = prediction
    changes = (is_chosen.diff().nonzero()[:, 0] + 1).tolist()
    for start, stop in pairwise([0, *changes, len(is_chosen)]):
        if is_chosen[start]:
            columns = {name: getattr(labels, name)[start:stop] for name in ("times", "targets", "labelled")}
            yield Prediction(replace(labels, **columns), detections[start:stop])


def scores_by_motion(task: Task, predictions: Sequence[Prediction], threshold: float) -> dict[str, dict[str, Any]]:
    """Score the frames of each bin that has any. The score is the hit rate, or the metric of a task without one."""
    if not task.has_boxes:
        return {}
    paths = [
        path_lengths(labels).where(task.has_target(labels.targets) & labels.labelled, math.nan)
        for labels, _ in predictions
    ]
    by_motion = {}
    for name, (low, high) in BINS.items():
        stretches: list[Prediction] = []
        for prediction, path in zip(predictions, paths, strict=True):
            stretches += _stretches(prediction, (low <= path) & (path < high))
        if stretches:
            scores = task.evaluator.score(stretches, threshold)
            by_motion[name] = {"score": scores.others.get("hit_rate", scores.value), "frames": scores.frames}
    return by_motion
