"""95% intervals from a bootstrap over the test videos. A difference draws the same videos for both sides."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from scnn.data.clip import video_of
from scnn.report.table import Measured

RESAMPLES = 4000
# With fewer, even a gap that has the same sign in every video is chance more than one time in twenty.
LEAST_VIDEOS = 6
Clips = dict[str, dict[str, Any]]  # a result's `clips`
WeightedSeeds = Sequence[tuple[float, Sequence[Clips]]]  # for each method, its weight and the clips of its seeds


class Estimate(NamedTuple):
    """A score in percent, with its interval if there are enough videos for one."""

    value: float
    interval: tuple[float, float] | None

    def text(self, sign: str = "") -> Measured:
        """Write the score and its interval. A sign of "+" shows it as a difference."""
        if self.interval is None:
            return Measured(f"{self.value:{sign}z.1f}", self.value)
        low, high = self.interval
        text = f"{self.value:{sign}z.1f} [{low:{sign}z.1f}, {high:{sign}z.1f}]"
        return Measured(text, self.value, low=low, high=high)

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


def scores_by_clip(runs: Sequence[dict[str, Any]]) -> list[Clips]:
    """Return each run's scores by clip. Return nothing if any run lacks them, or lacks the clips' categories."""
    seeds = [run["clips"] for run in runs]
    has_categories = all(clips and all("category" in clip for clip in clips.values()) for clips in seeds)
    return seeds if has_categories else []


def estimate(terms: WeightedSeeds, by_category: bool = True) -> Estimate:
    """Estimate a weighted sum of methods' scores, each averaged over its seeds. Clips weigh as their frames do.

    With `by_category`, the score is the mean over the categories that a resample holds.
    """
    _, first_seeds = terms[0]
    clips = dict(sorted(first_seeds[0].items()))
    frames = np.array([clip["frames"] for clip in clips.values()])
    clip_scores = np.array(
        [sum(weight * fmean(seed[name]["score"] for seed in seeds) for weight, seeds in terms) for name in clips]
    )
    categories = np.array([clip.get("category", "") if by_category else "" for clip in clips.values()])
    membership = categories[:, None] == np.unique(categories)  # [clips, categories]

    videos, video_of_clip = np.unique(_videos(clips), return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(videos), np.full(len(videos), 1 / len(videos)), RESAMPLES)
    weights = frames * np.vstack([np.ones(len(clips)), draws[:, video_of_clip]])  # the first row is the sample itself
    category_frames = weights @ membership
    category_scores = (weights * clip_scores) @ membership / np.maximum(category_frames, 1)
    scores = category_scores.sum(1) / (category_frames > 0).sum(1)
    low, high = np.percentile(scores[1:], [2.5, 97.5]).tolist()
    return Estimate(float(scores[0]), (low, high) if has_intervals(clips) else None)
