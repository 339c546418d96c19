"""A training step's frames, drawn from its seed alone, so that a resumed run sees what an unbroken one would."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from scnn.data import crops
from scnn.data.batch import Batch
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.schemes import Sampling, Scheme
from scnn.schemes.sampling import View
from scnn.targets import build

FRAMES_FOR_A_SNIPPET = 16  # the whole frames that a scheme with shorter examples takes in a snippet's place
SOURCE_ROW_STEP = 4  # the sources of a cropped snippet are found in every so many rows of its whole frames
WINDOWS_FOR_A_FRAME = 2  # a view's batch against `batch_frames`, since its windows cost less


class Step(NamedTuple):
    """All that decides a batch."""

    seed: int
    shuffled: bool  # whether it is a step of pretraining, on single frames from anywhere


class _Pick(NamedTuple):
    """Frames of one training segment, by their numbers in it."""

    segment: int
    frames: range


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

    def __getitem__(self, step: Step) -> Batch:
        # The augmentation gets the step's seed too. On the same numbers, it would give each clip one fixed zoom.
        (random,) = np.random.default_rng(step.seed).spawn(1)
        crop = self.crop if step.shuffled or self.crop_snippets else None
        if step.shuffled:
            picks = self._pick(self.batch_frames, 1, random)
        else:
            length = self._example_length(self.sampling.example_frames, random)
            picks = self._pick(self._example_count(is_cropped=bool(crop)), length, random)
        targets, times, labelled = self._labels_of(picks)
        examples = [self._read(self.cache, pick) for pick in picks]
        around = [self._snippet_around(pick, random) for pick in picks] if self.sampling.background_frames else []
        snippets = [self._read(self.cache, pick) for pick in around]

        regions: list[Any] = [()] * len(picks)
        if crop:
            moving = [
                crops.moving_place(example[0], snippet[random.choice([0, -1])], random)
                for example, snippet in zip(examples, snippets, strict=False)
            ]
            regions, targets = crops.choose_regions(targets, self.cache.shape, crop, moving, random)

        def cut(videos: list[np.ndarray]) -> list[np.ndarray]:
            return [_Noisy(video, self.noise, random)[:, *at] for video, at in zip(videos, regions, strict=False)]

        frames, sources = _images(cut(examples)), None
        if self.sampling.find_sources and not step.shuffled:  # in whole frames, as a prediction finds them
            whole = _images([example[:, ::SOURCE_ROW_STEP] for example in examples]) if crop else frames
            sources = _sources(self.sampling, whole, step.seed)
        return Batch(
            frames,
            targets,
            times,
            labelled,
            *step,
            background=_images(list(map(_mean, cut(snippets)))) if snippets else None,
            sources=sources,
            crop=crop,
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
            picks.append(_Pick(segment, range(first, first + extent, self.every)))
        return picks

    def _labels_of(self, picks: list[_Pick]) -> tuple[Tensor, Tensor, Tensor]:
        picked = [(self.labels[segment], slice(frames.start, frames.stop, frames.step)) for segment, frames in picks]
        return (
            torch.stack([labels.targets[frames] for labels, frames in picked]),
            torch.stack([labels.times[frames] for labels, frames in picked]),
            torch.stack([labels.labelled[frames] for labels, frames in picked]),
        )

    def _read(self, cache: FrameCache, pick: _Pick) -> np.ndarray:
        clip, start, stop = self.segments[pick.segment]
        return cache.view(clip, range(start, stop)[pick.frames.start : pick.frames.stop : pick.frames.step])

    def _snippet_around(self, pick: _Pick, random: np.random.Generator) -> _Pick:
        """Choose a snippet that holds the picked frames, anywhere in it."""
        length, picked = self.sampling.background_frames, pick.frames
        in_step = range(picked.start % self.every, self.lengths[pick.segment], self.every)
        lead = int(random.integers(length - len(picked) + 1))
        start = max(0, min(in_step.index(picked.start) - lead, len(in_step) - length))
        return _Pick(pick.segment, in_step[start : start + length])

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
            picks.append(pick := _Pick(segment, range(first, first + extent, self.every)))
            noisy = [_Noisy(frame, self.noise, random) for frame in self._read(self.cache.originals, pick)]
            examples.append(view.example(noisy, self.labels[segment].targets.numpy()[pick.frames], random))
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
