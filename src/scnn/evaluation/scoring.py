"""Scoring a detector on a dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.replay import CachedFrame, longest_context, replay
from scnn.data.splits import Segment
from scnn.engine.engine import Engine
from scnn.engine.runner import Runner
from scnn.evaluation.contest import Footage
from scnn.evaluation.motion import scores_by_motion
from scnn.model.detector import Detector
from scnn.tasks import Detections, Prediction, Scores

SAMPLES = 8
FRAMES_PER_CALL = 64
TIMED_FRAMES, TIMED_PIXELS = 600, 150_000_000


def within(segment: Segment, stream: Iterable[tuple[CachedFrame, Detections]]) -> Detections:
    """Stack the detections of a replayed segment, without those of the frames that were run before it."""
    return Detections.stack([detections for frame, detections in stream if frame.number >= segment.start])


@dataclass(frozen=True)
class Scorer:
    """Runs a detector on a dataset's segments, on every k-th frame and under Gaussian noise of some grey levels."""

    dataset: Dataset
    cache: FrameCache
    runner: Runner
    every: int = 1
    noise: float = 0.0

    @classmethod
    def of(cls, dataset: Dataset, detector: Detector, engine: Engine) -> "Scorer":
        """Make a scorer that runs the detector on every frame."""
        cache = dataset.frames(detector.spec.height, detector.spec.width)
        return cls(dataset, cache, Runner(detector, engine, FRAMES_PER_CALL))

    @property
    def detector(self) -> Detector:
        """The detector that really runs."""
        return self.runner.detector

    def fitted_to(self, segments: Sequence[Segment], every: int, noise: float = 0.0) -> "Scorer":
        """Lower the snippet length and `every` to what these clips allow, so that what is scored can be timed too."""
        context, detector, runner = longest_context(self.dataset, segments), self.detector, self.runner
        every = max(1, min(every, context - 1))
        if (key_frames := (context - 1) // every + 1) < detector.scheme.context:
            shorter = detector.variant(detector.spec.changed(**detector.scheme.shortened(key_frames)))
            runner = Runner(shorter, runner.engine, FRAMES_PER_CALL)
        return replace(self, runner=runner, every=every, noise=noise)

    def describe(self) -> dict[str, Any]:
        """Return the fields in result.json that say what ran."""
        return self.detector.describe(self.every)

    def _replay(self, segment: Segment) -> Iterator[CachedFrame]:
        return replay(self.dataset, self.cache, segment, self.detector.scheme.context, self.every, self.noise)

    def predict(self, segment: Segment) -> Prediction:
        """Run the detector on one segment."""
        detections = within(segment, self.runner.stream(self._replay(segment), self.every))
        return Prediction(self.dataset.labels(segment), detections)

    def score(self, predictions: Sequence[Prediction]) -> Scores:
        """Score predictions at the detector's threshold, as a whole and by the target's motion."""
        task, threshold = self.detector.task, self.detector.threshold
        scores = task.evaluator.score(predictions, threshold)
        return replace(scores, details=scores.details | {"motion": scores_by_motion(task, predictions, threshold)})

    def baselines(self, segments: Sequence[Segment]) -> dict[str, dict[str, float]]:
        """Return the scores of the task's trivial baselines, as result.json has them."""
        evaluator = self.detector.task.evaluator
        training = [self.dataset.labels(segment) for segment in self.dataset.split["train"]]
        baselines = evaluator.baselines(training, [self.dataset.labels(segment) for segment in segments])
        return {name: evaluator.logged_scores(scores) for name, scores in baselines.items()}

    def samples(self, segments: Sequence[Segment]) -> list[tuple[np.ndarray, str]]:
        """Draw a few frames with their target and their detections, and give each a caption."""
        images, presenter = [], self.detector.task.presenter
        for clip, start, stop in segments[:: max(1, len(segments) // SAMPLES)][:SAMPLES]:
            stop = min(stop, start + self.detector.scheme.context * self.every)
            labels, detections = self.predict(Segment(clip, start, stop))
            pixels = self.cache.read(clip, range(start, start + 1))[0]
            drawn = presenter.draw(pixels, [detections[0]], self.detector.threshold, labels.targets[0])
            images.append((drawn, f"{labels.clip}, frame {start}"))
        return images

    def footage(self, segments: Sequence[Segment]) -> Footage:
        """Choose frames to time on: the longest segment's first, and as fair a sample as fits in memory."""
        clip, start, stop = max(segments, key=lambda segment: segment.stop - segment.start)
        frames = torch.from_numpy(self.cache.read(clip, range(start, min(stop, start + FRAMES_PER_CALL))))
        largest_frame = max(prod(clip.size) for clip in self.dataset.clips)
        clips, room = [], min(TIMED_FRAMES, TIMED_PIXELS // largest_frame)
        for index in np.random.default_rng(0).permutation(len(segments)):
            if room > 0:
                clips.append(list(islice(self._replay(segments[index]), max(room, FRAMES_PER_CALL))))
                room -= len(clips[-1])
        return Footage(frames, clips)
