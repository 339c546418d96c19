"""What an evaluator takes and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scnn.tasks.detections import Detections
from scnn.tasks.labels import ClipLabels


class Prediction(NamedTuple):
    """The labels of n adjacent frames, and the detections [n, ...] on them."""

    labels: ClipLabels
    detections: Detections


class Metric(NamedTuple):
    """A task's headline score, of which more is better."""

    key: str  # in results and logs, such as "map"
    name: str  # in tables, such as "mAP"
    description: str  # completes the sentence "mAP is ..."
    by_clip: str | None = None  # what the clips' scores are, if they do not add up to this one


class ClipScore(NamedTuple):
    """One clip's score, from which reports draw their intervals."""

    score: float
    frames: int
    video: str
    frame_rate: float
    category: str | None = None  # given if the headline is the categories' mean, each weighing its clips by frames
    hits: int | None = None


@dataclass(frozen=True)
class Scores:
    """A detector's scores on some clips. Only the first two fields are needed."""

    value: float  # of the evaluator's metric
    frames: int  # that counted
    others: dict[str, float] = field(default_factory=dict)  # further scores, by their keys in results
    by_category: dict[str, float] = field(default_factory=dict)  # the columns of Table 2
    by_clip: dict[str, ClipScore] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # plain values for result.json, such as curves

    def numbers(self, metric: Metric) -> dict[str, float]:
        """Return the headline and the further scores, by their keys."""
        return {metric.key: self.value, **self.others}

    def as_result(self, metric: Metric) -> dict[str, Any]:
        """Return the fields that these scores have in result.json."""
        clips = {
            name: {key: value for key, value in clip._asdict().items() if value is not None}
            for name, clip in self.by_clip.items()
        }
        result = {"metric": metric.description, "metric_key": metric.key, "metric_name": metric.name}
        if metric.by_clip:
            result["clip_metric"] = metric.by_clip
        counts = {"other_scores": list(self.others), "frames": self.frames}
        return result | self.numbers(metric) | counts | {"categories": self.by_category, "clips": clips} | self.details


def percent(values: Tensor) -> float:
    """Return the mean of truth values or fractions, in percent."""
    return 100 * values.double().mean().item()


def share_of_hits(hits_by_clip: Sequence[tuple[ClipLabels, Tensor]]) -> Scores:
    """Score the share of frames that were answered rightly, from a truth value for each frame that counts.

    The headline is the mean over the categories, and `hit_rate` is the share of all frames.
    """
    by_category: dict[str, list[Tensor]] = {}
    by_clip: dict[str, ClipScore] = {}
    for labels, hits in hits_by_clip:
        if not len(hits):
            continue
        by_category.setdefault(labels.category, []).append(hits)
        count, frames = int(hits.sum()), len(hits)
        if earlier := by_clip.get(labels.clip):  # a clip with gaps comes in several segments
            count, frames = count + (earlier.hits or 0), frames + earlier.frames
        score = 100 * count / frames
        by_clip[labels.clip] = ClipScore(score, frames, labels.video, labels.frame_rate, labels.category, count)
    categories = {name: percent(torch.cat(hits)) for name, hits in sorted(by_category.items())}
    all_hits = torch.cat([hits for _, hits in hits_by_clip])
    return Scores(fmean(categories.values()), len(all_hits), {"hit_rate": percent(all_hits)}, categories, by_clip)
