"""Scoring a detector on a dataset, and what guessing blindly scores there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

import numpy as np
import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.replay import CachedFrame, longest_reach, replay
from scnn.data.splits import Segment
from scnn.engine.runner import Runner
from scnn.measuring.timing import Footage
from scnn.tasks.base import Labelled, Scores

SAMPLES = 8
FRAMES_A_CALL = 64
TIMED_FRAMES, TIMED_PIXELS = 600, 150_000_000


@dataclass(frozen=True)
class Scorer:
    dataset: Dataset
    cache: FrameCache
    runner: Runner
    every: int = 1
    noise: float = 0.0

    def fitted_to(self, segments: Sequence[Segment]) -> "Scorer":
        """With the span and the skipping that these clips really allow, so that what is scored can be timed too."""
        reach, detector = longest_reach(self.dataset, segments), self.runner.detector
        every = max(1, min(self.every, reach - 1))
        span, runner = (reach - 1) // every + 1, self.runner
        if span < detector.scheme.reach:
            shorter = detector.scheme.shortened(span)
            runner = Runner(detector.variant(detector.spec.changed(**shorter)), runner.engine)
        return replace(self, runner=runner, every=every)

    @property
    def computation(self) -> Scores:
        return self.runner.detector.describe(self.every)

    def _replay(self, segment: Segment) -> Iterator[CachedFrame]:
        return replay(self.dataset, self.cache, segment, self.runner.detector.scheme.reach, self.every, self.noise)

    def detections(self, segment: Segment) -> Tensor:
        found = self.runner.detector.stream(self._replay(segment), self.runner.passes(FRAMES_A_CALL), self.every)
        return torch.stack([detection for frame, detection in found if frame.number >= segment.start])

    def found(self, segments: Sequence[Segment]) -> list[tuple[Labelled, Tensor]]:
        return [(self.dataset.labels(own), self.detections(own)) for own in segments]

    def score(self, segments: Sequence[Segment]) -> Scores:
        return self.runner.detector.task.score(self.found(segments))

    def blind(self, segments: Sequence[Segment]) -> dict[str, Scores]:
        training, scored = (
            [self.dataset.labels(own) for own in part] for part in (self.dataset.split["train"], segments)
        )
        return self.runner.detector.task.blind_guesses(training, scored)

    def samples(self, segments: Sequence[Segment]) -> list[tuple[np.ndarray, str]]:
        """Frames with their label and their detection, and a caption for each."""
        images = []
        for whole in segments[:: max(1, len(segments) // SAMPLES)][:SAMPLES]:
            segment = whole._replace(stop=min(whole.stop, whole.start + self.runner.detector.scheme.reach * self.every))
            pixels, labels = self.cache.read(segment.clip, [segment.start])[0], self.dataset.labels(segment)
            drawn = self.runner.detector.task.draw(pixels, [self.detections(segment)[0]], labels.targets[0])
            images.append((drawn, f"{labels.clip}, frame {segment.start}"))
        return images

    def footage(self, segments: Sequence[Segment]) -> Footage:
        """The longest segment's first frames, and a fair sample of the segments, as far as it fits in memory."""
        clip, start, stop = max(segments, key=lambda segment: segment.stop - segment.start)
        frames = torch.from_numpy(self.cache.read(clip, range(start, min(stop, start + FRAMES_A_CALL))))
        clips, room = [], min(TIMED_FRAMES, TIMED_PIXELS // max(prod(own.size) for own in self.dataset.clips))
        for index in np.random.default_rng(0).permutation(len(segments)):
            if room > 0:
                clips.append(list(islice(self._replay(segments[index]), max(room, FRAMES_A_CALL))))
                room -= len(clips[-1])
        return Footage(frames, clips)
