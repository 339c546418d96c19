"""The point task. A target is a box's four numbers, of which the size may be 0; a detection is x, y and confidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.errors import UserError, require_range
from scnn.tasks.base import Labelled, Scores, Task, Term
from scnn.tasks.box.geometry import has_target
from scnn.tasks.box.task import Detection
from scnn.tasks.hits import hit_scores
from scnn.tasks.point.head import Matched, PointHead
from scnn.tasks.point.tracking import LONGEST_GAP, linked
from scnn.tasks.presence import best_threshold, precision_and_recall, presence

CANDIDATES = 5


def coordinate_loss(matched: Matched) -> Tensor:
    return (matched.errors * matched.present).sum() / matched.present.sum().clamp_min(1)


def confidence_loss(matched: Matched) -> Tensor:
    return (matched.confidence_loss * matched.labelled).sum() / matched.labelled.sum().clamp_min(1)


def _errors(labels: Labelled, detections: Tensor) -> Tensor:
    """In the footage's pixels. NaN without a target."""
    return ((detections[:, :2].nan_to_num(0) - labels.targets[:, :2]) * torch.tensor(labels.size)).norm(dim=1)


class PointTask(Task):
    """A hit lies within `tolerance` of the frame's width. The linking waits for `lag` frames; None turns it off."""

    head = PointHead
    objective = "hit_rate"
    headline = ("map", "hit_rate")
    labels = ("point", "box")
    trail = 8

    def __init__(self, tolerance: float = 1 / 128, lag: int | None = 8) -> None:
        require_range("task.tolerance", tolerance, 1e-6, 1)
        if lag is not None and not (isinstance(lag, int) and 0 <= lag <= 1000):
            raise UserError(f"task.lag must be null or a whole number from 0 to 1000, not {lag!r}")
        self.tolerance, self.lag = tolerance, lag
        self.links, self.delay = lag is not None, 0 if lag is None else lag + LONGEST_GAP

    def loss_terms(self, coord: float = 1.0, conf: float = 1.0) -> dict[str, Term]:
        return {"coord": Term(coord, coordinate_loss), "conf": Term(conf, confidence_loss)}

    def match(self, head: PointHead, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Matched:
        points = targets.flatten(0, 1)[:, :2].nan_to_num(0.5)
        return head.match(raw, points, has_target(targets).flatten(), labelled.flatten())

    def decode(self, head: PointHead, raw: Tensor) -> Tensor:
        return head.candidates(raw, CANDIDATES) if self.links else head.candidates(raw, 1)[:, 0]

    def link(self, found: Iterator[tuple[Any, Tensor]]) -> Iterator[tuple[Any, Tensor]]:
        return found if self.lag is None else linked(found, self.lag)

    def interpolate(self, before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
        """Where the target is lost at one end, it is visible nowhere between."""
        before, after = before[..., None, :], after[..., None, :]
        between = torch.lerp(before, after, fractions[:, None].to(before.dtype))
        lost = (before[..., 2:] >= self.threshold) != (after[..., 2:] >= self.threshold)
        return torch.cat([between[..., :2], torch.where(lost, torch.minimum(before, after), between)[..., 2:]], -1)

    def _hits(self, labels: Labelled, detections: Tensor) -> Tensor:
        return _errors(labels, detections) <= self.tolerance * labels.size[0]

    def _judged(self, found: Sequence[tuple[Labelled, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
        columns = [
            (own[:, 2].nan_to_num(0), self._hits(labels, own), has_target(labels.targets), labels.labelled)
            for labels, own in found
        ]
        confidence, right, present, known = map(torch.cat, zip(*columns, strict=True))
        return confidence[known], right[known], present[known]

    def score(self, found: Sequence[tuple[Labelled, Tensor]]) -> Scores:
        errors = torch.cat([_errors(labels, own) for labels, own in found])
        return hit_scores([(labels, self._hits(labels, own)[has_target(labels.targets)]) for labels, own in found]) | {
            "metric": f"the share of points within 1/{1 / self.tolerance:.4g} of the frame's width",
            "median_error": errors.nanmedian().item(),
            "presence": presence(*self._judged(found), self.threshold),
            "tracknet": self._as_tracknet_counts(*self._judged(found)),
        }

    def _as_tracknet_counts(self, confidence: Tensor, right: Tensor, present: Tensor) -> Scores:
        """TrackNet counts a target as missed only if no point is shown, so a wrong point costs it no recall."""
        shown = confidence >= self.threshold
        hits, missed = int((shown & right).sum()), int((present & ~shown).sum())
        return precision_and_recall(hits, int(shown.sum()), hits + missed)

    def choose_threshold(self, found: Sequence[tuple[Labelled, Tensor]]) -> float:
        return best_threshold(*self._judged(found))

    def records(self, frame: int, time: float, detection: Tensor, size: tuple[int, int]) -> Sequence[Any]:
        x, y, confidence = detection.tolist()
        visible = int(confidence >= self.threshold)
        return [Detection(frame, time, x * size[0], y * size[1], 0.0, 0.0, confidence, visible)]

    def draw(self, pixels: np.ndarray, detections: Sequence[Tensor], target: Tensor | None = None) -> np.ndarray:
        from scnn.tasks.point.drawing import with_trail  # Pillow, which `import scnn` must not need

        trail = [own[:2].tolist() if own[2] >= self.threshold else None for own in detections]
        return with_trail(pixels, trail, None if target is None or target[0].isnan() else target[:2].tolist())

    def blind_guesses(self, training: Sequence[Labelled], scored: Sequence[Labelled]) -> dict[str, Scores]:
        mean = torch.cat([labels.targets for labels in training] or [torch.zeros(1, 4)]).nanmean(0)
        scores = self.score([(labels, mean[:3].expand(len(labels.targets), 3)) for labels in scored])
        return {"mean_point": {key: scores[key] for key in PointTask.headline}}
