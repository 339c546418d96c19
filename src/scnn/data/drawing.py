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
from scnn.schemes.base import Scheme, View

FRAMES_FOR_A_SNIPPET = 16  # the whole frames that a scheme of shorter lessons takes in its place
WINDOWS_FOR_A_FRAME = 2  # a view's batch against `batch_frames`, since its windows cost less


class Batch(NamedTuple):
    frames: Tensor  # [B, n, 3, H, W], from 0 to 255; unrelated frames have n = 1
    targets: Tensor  # [B, n, ...]
    times: Tensor  # [B, n]
    labelled: Tensor  # [B, n]
    seed: int
    unrelated: bool
    background: Tensor | None = None  # [B, 1, 3, H, W]: the mean of the snippet around the frames, for `input=change`
    views: Mapping[str, "Batch"] = {}


class Step(NamedTuple):
    seed: int
    unrelated: bool


class Pick(NamedTuple):
    """Frames of one training segment, by their numbers in it."""

    segment: int
    frames: slice


@dataclass(eq=False)
class Noisy:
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
class Drawn(data.Dataset):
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
        self.segments = self.dataset.split["train"]
        self.lengths = np.array([segment.stop - segment.start for segment in self.segments])
        self.labels = [self.dataset.labels(segment) for segment in self.segments]
        self.known = [np.flatnonzero(labels.labelled) for labels in self.labels]
        self.weights = np.array([len(known) for known in self.known])

    def crops(self, unrelated: bool) -> int | None:
        """The side of a step's crops. Sources that are found in a crop would fit it far better than a frame's do."""
        return self.crop if unrelated or (self.crop_snippets and self.scheme.takes_plain_frames) else None

    def __getitem__(self, step: Step) -> Batch:
        random, scheme, side = np.random.default_rng(step.seed), self.scheme, self.crops(step.unrelated)
        count, length = self.batch_frames, 1
        if not step.unrelated:
            length = self._length(scheme.lesson, random)
            if side:  # as many passes as a batch of unrelated frames has
                count = max(1, count // (1 + (scheme.m or 0)))
            else:
                count = self.batch_snippets * (1 if scheme.m else max(1, FRAMES_FOR_A_SNIPPET // scheme.lesson))
        picks = self._picks(count, length, self.weights, random)
        targets, times, labelled = self._labels(picks)
        videos = [self._frames(self.cache, pick.segment) for pick in picks]
        arounds = [self._around(pick, random) for pick in picks] if scheme.input == "change" else []
        places: list[Any] = [()] * count
        if side:
            size, wide = np.array(self.cache.shape[1::-1]), int(crops.MARGIN * side)
            moving = [
                crops.moving_place(video[pick.frames.start], video[around][random.choice([0, -1])], random)
                for video, pick, around in zip(videos, picks, arounds, strict=False)
            ]
            corners = crops.corners(_one_of(targets, random), size, side, random, np.array(moving) if moving else None)
            targets = crops.seen_through(targets, size, corners, wide)
            places = [np.s_[y : y + wide, x : x + wide] for x, y in corners]
        sensed = [Noisy(video, self.noise, random) for video in videos]
        frames = [video[pick.frames, *place] for video, pick, place in zip(sensed, picks, places, strict=True)]
        means = [_mean(video[around, *place]) for video, around, place in zip(sensed, arounds, places, strict=False)]
        views = {name: self._windows(view, step, random) for name, view in scheme.views.items()}
        return Batch(_images(frames), targets, times, labelled, *step, _images(means) if means else None, views)

    def _length(self, wanted: int, random: np.random.Generator) -> int:
        """Short segments take their turn at their own length; nothing is padded."""
        leader = random.choice(self.lengths, p=self.weights / self.weights.sum())
        return min(wanted, (leader - 1) // self.every + 1)

    def _picks(self, count: int, length: int, weights: np.ndarray, random: np.random.Generator) -> list[Pick]:
        reach, picks = (length - 1) * self.every + 1, []
        weights = weights * (self.lengths >= reach)
        for chosen in random.choice(len(weights), count, p=weights / weights.sum()):
            # Each draw holds a labelled frame, anywhere in it.
            first = random.choice(self.known[chosen]) - self.every * random.integers(length)
            first = int(np.clip(first, 0, self.lengths[chosen] - reach))
            picks.append(Pick(chosen, slice(first, first + reach, self.every)))
        return picks

    def _labels(self, picks: list[Pick]) -> tuple[Tensor, ...]:
        columns = ((own.targets, own.times, own.labelled) for own in (self.labels[pick.segment] for pick in picks))
        rows = [[column[pick.frames] for column in own] for own, pick in zip(columns, picks, strict=True)]
        return tuple(map(torch.stack, zip(*rows, strict=True)))

    def _frames(self, cache: FrameCache, segment: int) -> np.ndarray:
        clip, start, stop = self.segments[segment]
        return cache.mapped(clip)[start:stop]

    def _around(self, pick: Pick, random: np.random.Generator) -> slice:
        """A snippet that holds the picked frames, anywhere in it."""
        own = range(pick.frames.start % self.every, self.lengths[pick.segment], self.every)
        first, count = pick.frames.start // self.every, len(range(*pick.frames.indices(pick.frames.stop)))
        start = max(0, min(first - int(random.integers(self.scheme.span - count + 1)), len(own) - self.scheme.span))
        chosen = own[start : start + self.scheme.span]
        return slice(chosen.start, chosen.stop, self.every)

    def _windows(self, view: View, step: Step, random: np.random.Generator) -> Batch:
        """After the per-frame stage a view learns from snippets, even if it then looks at their frames one by one."""
        visible = [np.flatnonzero(~labels.targets[:, 0].isnan()) for labels in self.labels]
        wanted = WINDOWS_FOR_A_FRAME * self.batch_frames
        length = 1 if step.unrelated else self._length(self.scheme.reach, random)
        reach, picks, examples = (length - 1) * self.every + 1, [], []
        starts = [own[own <= total - reach] for own, total in zip(visible, self.lengths, strict=True)]
        if not any(map(len, starts)):
            starts, length, reach = visible, 1, 1
        weights = np.array([len(own) for own in starts])
        for chosen in random.choice(len(weights), max(1, wanted // length), p=weights / weights.sum()):
            first = int(random.choice(starts[chosen]))
            picks.append(pick := Pick(chosen, slice(first, first + reach, self.every)))
            frames = [Noisy(own, self.noise, random) for own in self._frames(self.cache.originals, chosen)[pick.frames]]
            examples.append(view.example(frames, self.labels[chosen].targets[pick.frames].numpy(), random))
        pixels, targets = zip(*examples, strict=True)
        parts = (_images(list(pixels)), torch.from_numpy(np.stack(targets)), *self._labels(picks)[1:])
        return Batch(*parts, *step)  # type: ignore[call-arg, arg-type]


def _one_of(targets: Tensor, random: np.random.Generator) -> np.ndarray:
    """[B, 2]: the centre of a target in each example, or NaN."""
    centres = targets[..., :2].reshape(len(targets), -1, 2).numpy()
    if centres.shape[1] == 1:
        return centres[:, 0]
    return centres[np.arange(len(centres)), (random.random(centres.shape[:2]) * ~np.isnan(centres[..., 0])).argmax(1)]


def _mean(frames: np.ndarray) -> np.ndarray:
    total = np.zeros(frames.shape[1:], np.float32)
    for frame in frames:
        cv2.accumulate(frame, total)
    return cv2.convertScaleAbs(total, alpha=1 / len(frames))[None]


def _images(snippets: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(snippets)).movedim(-1, 2)
