"""95% intervals from a bootstrap over the test clips. A difference draws the same clips for both sides."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 4000
Clips = dict[str, dict[str, Any]]  # a result's `clips`


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, sign: str = "") -> str:
        return "{0:{3}.1f} [{1:{3}.1f}, {2:{3}.1f}]".format(*self, sign)

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def mixed(parts: Sequence[tuple[float, Sequence[Clips]]]) -> Clips:
    """The weighted sum of several methods' hits, each averaged over its seeds."""
    return {
        name: clip | {"hits": sum(weight * fmean(own[name]["hits"] for own in seeds) for weight, seeds in parts)}
        for name, clip in sorted(parts[0][1][0].items())
    }


def estimate(clips: Clips, by_category: bool) -> Estimate:
    """Of the share of hits, or of its mean over the categories that a resample holds."""
    hits, frames = np.array([(clip["hits"], clip["frames"]) for clip in clips.values()]).T
    names = np.array([clip.get("category", "") if by_category else "" for clip in clips.values()])
    member = names[:, None] == np.unique(names)
    drawn = np.random.default_rng(0).multinomial(len(hits), np.full(len(hits), 1 / len(hits)), RESAMPLES)
    counts = np.vstack([np.ones(len(hits)), drawn])
    found, seen = (counts * hits) @ member, (counts * frames) @ member
    scores = 100 * (found / np.maximum(seen, 1)).sum(1) / (seen > 0).sum(1)
    return Estimate(float(scores[0]), *map(float, np.percentile(scores[1:], [2.5, 97.5])))
