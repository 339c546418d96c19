"""Scoring a detector on a dataset, and what guessing blindly scores there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.splits import Segment
from scnn.detection.boxes import fit_trajectory, has_target
from scnn.detection.metrics import Accuracy
from scnn.detection.tracking import Detect, track
from scnn.engine.runner import Runner


class Place(NamedTuple):
    frame: int
    time: float


@dataclass(frozen=True)
class Scorer:
    dataset: Dataset
    cache: FrameCache
    every: int = 1
    degree: int = 2  # of the polynomial behind `map_fitted`
    fit_frames: int = 16
    noise: float = 0.0  # the deviation of Gaussian noise added to each resized frame, in grey levels

    def detections(self, detect: Detect, span: int, batch: int, segment: Segment) -> Tensor:
        """[n, 5] for the segment's frames."""
        times = self.dataset.clips[segment.clip].times
        places = (Place(frame, times[frame]) for frame in range(segment.start, segment.stop))
        found = track(places, lambda place: self._pixels(segment.clip, place.frame), detect, span, self.every, batch)
        return torch.stack([detection for _, detection in found])

    def _pixels(self, clip: int, frame: int) -> Tensor:
        pixels = torch.from_numpy(self.cache.read(clip, [frame])[0])
        if not self.noise:
            return pixels
        seeded = torch.Generator().manual_seed(clip * 1_000_003 + frame)  # every method meets the same noise
        return torch.randn(pixels.shape, generator=seeded).mul_(self.noise).add_(pixels).round_().clamp_(0, 255).byte()

    def update(self, accuracy: Accuracy, segment: Segment, detections: Tensor) -> None:
        boxes = detections[:, :4]
        times = torch.from_numpy(self.dataset.clips[segment.clip].times[segment.start : segment.stop])
        fitted = torch.empty_like(boxes)
        for start in range(0, len(boxes), self.fit_frames):
            stop = min(start + self.fit_frames, len(boxes))
            window = slice(max(0, stop - self.fit_frames), stop)  # a tail reaches back, as a snippet does
            fitted[start:stop] = fit_trajectory(boxes[None, window], times[None, window], self.degree)[
                0, start - stop :
            ]
        accuracy.update(segment.clip, segment.start, boxes, fitted, self.dataset.targets_of(segment))

    def score(self, runner: Runner, segments: Sequence[Segment]) -> dict[str, Any]:
        accuracy = Accuracy(self.dataset.labels, across_processes=False)
        for segment in segments:
            self.update(accuracy, segment, self.detections(runner, runner.span, runner.batch, segment))
        return accuracy.compute()


def blind_guesses(dataset: Dataset, segments: Sequence[Segment]) -> dict[str, dict[str, float]]:
    """The scores of the mean training box, and of each clip's last one (the mean, if its video was held out)."""
    known = dataset.boxes_in("train")
    if not len(known):
        return {}
    mean_box = known.mean(0)
    last_of_clip: dict[int, Tensor] = {}
    last_of_video: dict[str, Tensor] = {}
    for segment in dataset.split["train"]:
        targets = dataset.targets_of(segment)
        if (present := has_target(targets)).any():
            last_of_clip[segment.clip] = last_of_video[dataset.labels[segment.clip].video] = targets[present][-1]

    def last_box(clip: int) -> Tensor:
        return last_of_clip.get(clip, last_of_video.get(dataset.labels[clip].video, mean_box))

    scores = {}
    for name, guess in (("mean_box", lambda _: mean_box), ("last_box", last_box)):
        accuracy = Accuracy(dataset.labels, across_processes=False)
        for segment in segments:
            targets = dataset.targets_of(segment)
            boxes = guess(segment.clip).expand_as(targets)
            accuracy.update(segment.clip, segment.start, boxes, boxes, targets)
        computed = accuracy.compute()
        scores[name] = {key: computed[key] for key in ("map", "hit_rate", "mean_iou")}
    return scores
