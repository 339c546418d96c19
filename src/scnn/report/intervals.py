"""95% intervals from a bootstrap over the test videos. A difference draws the same videos for both sides."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from scnn.data.clip import video_of

RESAMPLES = 4000
# With fewer, even a gap that has the same sign in every video is chance more than one time in twenty.
LEAST_VIDEOS = 6
Clips = dict[str, dict[str, Any]]  # a result's `clips`


class Estimate(NamedTuple):
    """A score in percent, with its interval if there are enough videos for one."""

    value: float
    interval: tuple[float, float] | None

    def text(self, sign: str = "") -> str:
        if self.interval is None:
            return f"{self.value:{sign}.1f}"
        low, high = self.interval
        return f"{self.value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]"

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.interval is not None and (self.interval[0] > 0 or self.interval[1] < 0)


def _videos(clips: Clips) -> list[str]:
    """Name each clip's video. Where a result does not say, the clip's name does, less the number of its target."""
    return [clip.get("video") or video_of(re.sub(r"\.\d$", "", name)) for name, clip in clips.items()]


def has_intervals(clips: Clips) -> bool:
    """Tell whether the clips come from enough videos. Parts of one video are not independent."""
    return len(set(_videos(clips))) >= LEAST_VIDEOS


def describe_intervals(clips: Clips) -> str:
    """Say in a sentence what the intervals are, or why there are none."""
    count = len(set(_videos(clips)))
    if has_intervals(clips):
        return f"Intervals are 95% of a bootstrap over the {count} test videos."
    videos = "one video" if count == 1 else f"{count} videos"
    return (
        f"The test frames come from {videos}, too few to tell a gap from noise, so there are no intervals and "
        f"no verdicts. That takes {LEAST_VIDEOS} videos; parts of one video count once."
    )


def mixed(parts: Sequence[tuple[float, Sequence[Clips]]]) -> Clips:
    """The weighted sum of several methods' hits, each averaged over its seeds."""
    return {
        name: clip | {"hits": sum(weight * fmean(own[name]["hits"] for own in seeds) for weight, seeds in parts)}
        for name, clip in sorted(parts[0][1][0].items())
    }


def estimate(clips: Clips, by_category: bool) -> Estimate:
    """Estimate the share of hits, or its mean over the categories that a resample holds."""
    hits, frames = np.array([(clip["hits"], clip["frames"]) for clip in clips.values()]).T
    categories = np.array([clip.get("category", "") if by_category else "" for clip in clips.values()])
    membership = categories[:, None] == np.unique(categories)
    videos, video_of_clip = np.unique(_videos(clips), return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(videos), np.full(len(videos), 1 / len(videos)), RESAMPLES)
    weights = np.vstack([np.ones(len(clips)), draws[:, video_of_clip]])
    category_hits, category_frames = (weights * hits) @ membership, (weights * frames) @ membership
    scores = 100 * (category_hits / np.maximum(category_frames, 1)).sum(1) / (category_frames > 0).sum(1)
    low, high = np.percentile(scores[1:], [2.5, 97.5]).tolist()
    return Estimate(float(scores[0]), (low, high) if has_intervals(clips) else None)
