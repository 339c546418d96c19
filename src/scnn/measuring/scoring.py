"""Scoring a detector on a dataset, and what guessing blindly scores there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.replay import longest_reach, replay
from scnn.data.splits import Segment
from scnn.engine.runner import Runner
from scnn.tasks.base import Scores

SAMPLES = 8
FRAMES_A_CALL = 64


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
        if span < detector.scheme.span:
            shorter = detector.scheme.shortened(span)
            runner = Runner(detector.variant(detector.spec.changed(**shorter)), runner.engine)
        return replace(self, runner=runner, every=every)

    @property
    def computation(self) -> Scores:
        scheme = self.runner.detector.scheme
        return scheme.describe() | {"detect_every": self.every, "ceiling": scheme.ceiling * self.every}

    def detections(self, segment: Segment) -> Tensor:
        frames = replay(self.dataset, self.cache, segment, self.runner.span, self.every, self.noise)
        batch = self.runner.batch if self.runner.fixed_batch else max(1, FRAMES_A_CALL // self.runner.span)
        found = self.runner.detector.stream(frames, self.runner.detect, batch, self.every)
        return torch.stack([detection for frame, detection in found if frame.number >= segment.start])

    def score(self, segments: Sequence[Segment]) -> Scores:
        return self.runner.detector.task.score([(self.dataset.labels(own), self.detections(own)) for own in segments])

    def blind(self, segments: Sequence[Segment]) -> dict[str, Scores]:
        training, scored = (
            [self.dataset.labels(own) for own in part] for part in (self.dataset.split["train"], segments)
        )
        return self.runner.detector.task.blind_guesses(training, scored)

    def samples(self, segments: Sequence[Segment]) -> list[tuple[np.ndarray, str]]:
        """Frames with their label and their detection, and a caption for each."""
        images = []
        for whole in segments[:: max(1, len(segments) // SAMPLES)][:SAMPLES]:
            segment = whole._replace(stop=min(whole.stop, whole.start + self.runner.span * self.every))
            pixels, labels = self.cache.read(segment.clip, [segment.start])[0], self.dataset.labels(segment)
            drawn = self.runner.detector.task.draw(pixels, self.detections(segment)[0], labels.targets[0])
            images.append((drawn, f"{labels.clip}, frame {segment.start}"))
        return images

    def footage(self, segments: Sequence[Segment]) -> Tensor:
        """Frames [n, H, W, 3] to time on."""
        clip, start, stop = max(segments, key=lambda segment: segment.stop - segment.start)
        return torch.from_numpy(self.cache.read(clip, range(start, min(stop, start + FRAMES_A_CALL))))
