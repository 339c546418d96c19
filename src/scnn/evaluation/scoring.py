"""Scoring a detector on a dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.clip import evenly_spaced
from scnn.data.dataset import Dataset
from scnn.data.replay import CachedFrame, longest_context, replay
from scnn.data.splits import Segment
from scnn.engine.engine import Engine
from scnn.engine.runner import Runner
from scnn.evaluation.contest import Setting
from scnn.evaluation.motion import scores_by_motion
from scnn.model.detector import Detector
from scnn.tasks import Detections, Prediction, Scores
from scnn.video.canvas import Canvas

SAMPLES = 8
FRAMES_PER_CALL = 64
TIMED_FRAMES, TIMED_PIXELS = 600, 150_000_000
TIMED_SNIPPETS = 4  # of one stretch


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

    def run(self, segments: Sequence[Segment]) -> tuple[list[Prediction], Scores]:
        """Predict and score some segments. The scores' details include the work that these frames took."""
        self.runner.pop_work()
        predictions = list(map(self.predict, segments))
        scores = self.score(predictions)
        return predictions, replace(scores, details=scores.details | self.runner.pop_work(self.every))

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
            presenter.draw(Canvas.of_rgb(pixels), [detections[0]], self.detector.threshold, labels.targets[0])
            images.append((pixels, f"{labels.clip}, frame {start}"))
        return images

    def first_frames(self, segments: Sequence[Segment]) -> Tensor:
        """Return the longest segment's first frames [n, H, W, 3], to time a pass on."""
        clip, start, stop = max(segments, key=lambda segment: segment.stop - segment.start)
        return torch.from_numpy(self.cache.read(clip, range(start, min(stop, start + FRAMES_PER_CALL))))

    def setting(self, segments: Sequence[Segment]) -> Setting:
        """Return what to time. If the footage decides its speed, it brings as fair a sample as fits in memory."""
        if not self.detector.scheme.depends_on_footage:
            return Setting(self.detector, self.every)
        clips = self._whole_segments(segments) if self.detector.needs_originals else self._stretches(segments)
        return Setting(self.detector, self.every, clips)

    def _whole_segments(self, segments: Sequence[Segment]) -> list[list[CachedFrame]]:
        largest_frame = max(prod(clip.size) for clip in self.dataset.clips)
        clips, room = [], min(TIMED_FRAMES, TIMED_PIXELS // largest_frame)
        for index in np.random.default_rng(0).permutation(len(segments)):
            if room > 0:
                clips.append(list(islice(self._replay(segments[index]), max(room, FRAMES_PER_CALL))))
                room -= len(clips[-1])
        return clips

    def _stretches(self, segments: Sequence[Segment]) -> list[list[CachedFrame]]:
        """Cut the segments into stretches of a few snippets, and take all or evenly spaced ones."""
        spec, key_frames = self.detector.spec, TIMED_SNIPPETS * self.detector.scheme.span
        stretches = [
            Segment(clip, first, min(stop, first + (key_frames - 1) * self.every + 1))
            for clip, start, stop in segments
            for first in range(start, stop, key_frames * self.every)
        ]
        room = max(1, TIMED_PIXELS // (spec.height * spec.width * key_frames))
        return [list(self._replay(stretch)) for stretch in evenly_spaced(stretches, room)]
