"""A training step's frames, drawn from its seed alone, so that a resumed run sees what an unbroken one would."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from scnn.data import crops
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.schemes import Sampling, Scheme
from scnn.schemes.sampling import View
from scnn.targets import build

FRAMES_FOR_A_SNIPPET = 16  # the whole frames that a scheme with shorter examples takes in a snippet's place
WINDOWS_FOR_A_FRAME = 2  # a view's batch against `batch_frames`, since its windows cost less


class Batch(NamedTuple):
    """B examples of n adjacent frames. Shuffled frames have n = 1."""

    frames: Tensor  # [B, n, 3, H, W], from 0 to 255
    targets: Tensor  # [B, n, ...]
    times: Tensor  # [B, n]
    labelled: Tensor  # [B, n]
    seed: int
    shuffled: bool
    background: Tensor | None = None  # [B, 1, 3, H, W]: the mean of the snippet around the frames, for `input=change`
    sources: Tensor | None = None  # [B, n, m]: what ICA extracted from each snippet, for an SCNN
    views: Mapping[str, "Batch"] = {}


class Step(NamedTuple):
    """All that decides a batch."""

    seed: int
    shuffled: bool  # whether it is a step of pretraining, on single frames from anywhere


class _Pick(NamedTuple):
    """Frames of one training segment, by their numbers in it."""

    segment: int
    frames: slice


@dataclass(eq=False)
class _Noisy:
    """Frames that gain sensor noise only where they are read."""

    pixels: np.ndarray
    deviation: float
    random: np.random.Generator

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    def __getitem__(self, where: Any) -> np.ndarray:
        clean = self.pixels[where]
        if not self.deviation:
            return clean
        noisy = clean + self.deviation * self.random.standard_normal(clean.shape, np.float32)
        return noisy.round().clip(0, 255).astype(np.uint8)


@dataclass(eq=False)
class Sampler(data.Dataset):
    """Maps a `Step` to its `Batch`, in the loader's workers. `VideoData` explains the fields."""

    dataset: Dataset
    cache: FrameCache
    batch_frames: int
    batch_snippets: int
    scheme: Scheme
    every: int
    crop: int | None = None
    crop_snippets: bool = False
    noise: float = 0.0

    def __post_init__(self) -> None:
        self.sampling = self.scheme.sampling
        self.view_sampling = {name: build(view.scheme, "scheme").sampling for name, view in self.scheme.views.items()}
        self.segments = self.dataset.split["train"]
        self.lengths = np.array([segment.stop - segment.start for segment in self.segments])
        self.labels = [self.dataset.labels(segment) for segment in self.segments]
        self.labelled_frames = [np.flatnonzero(labels.labelled) for labels in self.labels]
        self.visible_frames = [np.flatnonzero(self.dataset.task.has_target(labels.targets)) for labels in self.labels]
        self.weights = np.array(list(map(len, self.labelled_frames)))

    def crop_side(self, shuffled: bool) -> int | None:
        """Return the side of a step's crops, or None for whole frames, which sources must be found in."""
        crops_snippets = self.crop_snippets and self.sampling.find_sources is None
        return self.crop if shuffled or crops_snippets else None

    def __getitem__(self, step: Step) -> Batch:
        random, side = np.random.default_rng(step.seed), self.crop_side(step.shuffled)
        if step.shuffled:
            picks = self._pick(self.batch_frames, 1, random)
        else:
            length = self._example_length(self.sampling.example_frames, random)
            picks = self._pick(self._example_count(is_cropped=bool(side)), length, random)
        targets, times, labelled = self._labels_of(picks)
        videos = [self._frames_of(self.cache, pick.segment) for pick in picks]
        surroundings = [self._snippet_around(pick, random) for pick in picks] if self.sampling.background_frames else []

        regions: list[Any] = [()] * len(picks)
        if side:
            moving = [
                crops.moving_place(video[pick.frames.start], video[snippet][random.choice([0, -1])], random)
                for video, pick, snippet in zip(videos, picks, surroundings, strict=False)
            ]
            regions, targets = crops.choose_regions(targets, self.cache.shape, side, moving, random)

        noisy = [_Noisy(video, self.noise, random) for video in videos]
        frames = _images([video[pick.frames, *at] for video, pick, at in zip(noisy, picks, regions, strict=True)])
        means = [_mean(video[snippet, *at]) for video, snippet, at in zip(noisy, surroundings, regions, strict=False)]
        return Batch(
            frames,
            targets,
            times,
            labelled,
            *step,
            background=_images(means) if means else None,
            sources=_sources(self.sampling, frames, step.seed),
            views={name: self._windows(name, view, step, random) for name, view in self.scheme.views.items()},
        )

    def _example_count(self, is_cropped: bool) -> int:
        if is_cropped:  # as many passes as a batch of shuffled frames has
            return max(1, self.batch_frames // (1 + self.sampling.source_count))
        if self.sampling.source_count:
            return self.batch_snippets
        return self.batch_snippets * max(1, FRAMES_FOR_A_SNIPPET // self.sampling.example_frames)

    def _example_length(self, wanted: int, random: np.random.Generator) -> int:
        """Short segments take their turn at their own length; nothing is padded."""
        segment_length = random.choice(self.lengths, p=self.weights / self.weights.sum())
        return min(wanted, (segment_length - 1) // self.every + 1)

    def _pick(self, count: int, length: int, random: np.random.Generator) -> list[_Pick]:
        """Pick examples of which each holds a labelled frame, anywhere in it."""
        extent, picks = (length - 1) * self.every + 1, []
        weights = self.weights * (self.lengths >= extent)
        for segment in random.choice(len(weights), count, p=weights / weights.sum()):
            first = random.choice(self.labelled_frames[segment]) - self.every * random.integers(length)
            first = int(np.clip(first, 0, self.lengths[segment] - extent))
            picks.append(_Pick(segment, slice(first, first + extent, self.every)))
        return picks

    def _labels_of(self, picks: list[_Pick]) -> tuple[Tensor, Tensor, Tensor]:
        picked = [(self.labels[segment], frames) for segment, frames in picks]
        return (
            torch.stack([labels.targets[frames] for labels, frames in picked]),
            torch.stack([labels.times[frames] for labels, frames in picked]),
            torch.stack([labels.labelled[frames] for labels, frames in picked]),
        )

    def _frames_of(self, cache: FrameCache, segment: int) -> np.ndarray:
        clip, start, stop = self.segments[segment]
        return cache.mapped(clip)[start:stop]

    def _snippet_around(self, pick: _Pick, random: np.random.Generator) -> slice:
        """Choose a snippet that holds the picked frames, anywhere in it."""
        length, picked = self.sampling.background_frames, range(pick.frames.stop)[pick.frames]
        in_step = range(picked.start % self.every, self.lengths[pick.segment], self.every)
        lead = int(random.integers(length - len(picked) + 1))
        start = max(0, min(in_step.index(picked.start) - lead, len(in_step) - length))
        snippet = in_step[start : start + length]
        return slice(snippet.start, snippet.stop, self.every)

    def _windows(self, name: str, view: View, step: Step, random: np.random.Generator) -> Batch:
        """Draw a view's batch. After pretraining it has snippets, even if the view looks at their frames one by one."""
        length = 1 if step.shuffled else self._example_length(self.scheme.context, random)
        extent = (length - 1) * self.every + 1
        starts = [frames[frames <= end - extent] for frames, end in zip(self.visible_frames, self.lengths, strict=True)]
        if not any(map(len, starts)):
            starts, length, extent = self.visible_frames, 1, 1
        weights, count = np.array(list(map(len, starts))), max(1, WINDOWS_FOR_A_FRAME * self.batch_frames // length)
        picks, examples = [], []
        for segment in random.choice(len(weights), count, p=weights / weights.sum()):
            first = int(random.choice(starts[segment]))
            picks.append(pick := _Pick(segment, slice(first, first + extent, self.every)))
            originals = self._frames_of(self.cache.originals, segment)[pick.frames]
            noisy = [_Noisy(frame, self.noise, random) for frame in originals]
            examples.append(view.example(noisy, self.labels[segment].targets[pick.frames].numpy(), random))
        windows = _images([pixels for pixels, _ in examples])
        targets = torch.from_numpy(np.stack([boxes for _, boxes in examples]))
        _, times, labelled = self._labels_of(picks)
        sources = _sources(self.view_sampling[name], windows, step.seed)
        return Batch(windows, targets, times, labelled, *step, sources=sources)


def _sources(sampling: Sampling, frames: Tensor, seed: int) -> Tensor | None:
    if sampling.find_sources is None or frames.shape[1] == 1:
        return None
    return sampling.find_sources(frames, seed)


def _mean(frames: np.ndarray) -> np.ndarray:
    total = np.zeros(frames.shape[1:], np.float32)
    for frame in frames:
        cv2.accumulate(frame, total)
    return cv2.convertScaleAbs(total, alpha=1 / len(frames))[None]


def _images(snippets: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(snippets)).movedim(-1, 2)
