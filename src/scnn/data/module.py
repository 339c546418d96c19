"""The LightningDataModule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils import data

from scnn.data import crops
from scnn.data.augmentation import Augmentation
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.lineage import Lineage

FRAMES_FOR_A_SNIPPET = 16  # the whole frames that the per-frame network takes in its place, after crops


class Batch(NamedTuple):
    frames: Tensor  # [B, n, 3, H, W], from 0 to 255; unrelated frames have n = 1
    targets: Tensor  # [B, n, ...]
    times: Tensor  # [B, n]
    labelled: Tensor  # [B, n]
    seed: int
    unrelated: bool


class Step(NamedTuple):
    seed: int
    unrelated: bool


@dataclass(eq=False)
class Drawn(data.Dataset):
    """A step's frames, from its seed alone, so that a resumed run sees what an unbroken one would."""

    dataset: Dataset
    cache: FrameCache
    batch_frames: int
    batch_snippets: int
    span: int
    every: int
    crop: int | None = None

    def __post_init__(self) -> None:
        self.lengths = np.array([segment.stop - segment.start for segment in self.dataset.split["train"]])
        self.labels = [self.dataset.labels(segment) for segment in self.dataset.split["train"]]
        self.known = [np.flatnonzero(labels.labelled) for labels in self.labels]
        self.weights = np.array([len(known) for known in self.known])

    def __getitem__(self, step: Step) -> Batch:
        random, every = np.random.default_rng(step.seed), self.every
        count, length = self.batch_frames, 1
        if not step.unrelated:
            # Short segments take their turn at their own length; nothing is padded.
            leader = random.choice(self.lengths, p=self.weights / self.weights.sum())
            count = self.batch_snippets * (FRAMES_FOR_A_SNIPPET if self.span == 1 else 1)
            length = min(self.span, (leader - 1) // every + 1)
        reach = (length - 1) * every + 1
        weights = self.weights * (self.lengths >= reach)
        frames = np.empty((count, length, *self.cache.shape), np.uint8)
        rows = []
        for slot, chosen in enumerate(random.choice(len(weights), count, p=weights / weights.sum())):
            (clip, start, _), labels = self.dataset.split["train"][chosen], self.labels[chosen]
            # Each draw holds a labelled frame, anywhere in it.
            first = random.choice(self.known[chosen]) - every * random.integers(length)
            first = int(np.clip(first, 0, self.lengths[chosen] - reach))
            self.cache.read(clip, range(start + first, start + first + reach, every), frames[slot])
            rows.append([own[first : first + reach : every] for own in (labels.targets, labels.times, labels.labelled)])
        targets, times, labelled = map(torch.stack, zip(*rows, strict=True))
        drawn = torch.from_numpy(frames).movedim(-1, 2), targets
        if self.crop and step.unrelated:
            drawn = crops.drawn_windows(*drawn, self.crop, random)
        return Batch(*drawn, times, labelled, *step)


class Steps(data.DistributedSampler):
    """An epoch's steps. Each process draws its own, so Lightning must not divide them again."""

    def __init__(self, count: int, steps: Callable[[], Iterator[Step]]) -> None:
        super().__init__(range(count), 1, 0)  # type: ignore[arg-type]
        self.steps = steps

    def __iter__(self) -> Iterator[Any]:
        return self.steps()


def _unchanged(item: Any) -> Any:
    return item


class VideoData(LightningDataModule):
    """Hands out augmented snippets for training, and the index of a whole segment for validation and testing.

    Workers only read bytes. Augmentation runs on the training device, since a GPU outruns any number of workers that
    do it in floating point. Batches are those of each device.
    """

    def __init__(
        self,
        dataset: Dataset,
        height: int,
        width: int,
        span: int = 16,  # adjacent frames in a snippet; 1 for the per-frame network
        every: int = 1,  # the step between a snippet's frames, and between detected frames in validation
        batch_frames: int = 64,
        batch_snippets: int = 4,
        per_frame_share: float = 0.75,  # the share of the steps, at the start, on unrelated frames
        augment: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]] | None = None,
        seed: int = 0,
        workers: int = 0,
        crop: int | None = None,  # the side of the windows that are cut from unrelated frames
    ) -> None:
        super().__init__()
        self.dataset, self.height, self.width, self.every = dataset, height, width, every
        self.cache = FrameCache(dataset.clips, height, width, dataset.cache)
        self.drawn = Drawn(dataset, self.cache, batch_frames, batch_snippets, span, every, crop)
        self.per_frame_share, self.augment = per_frame_share, augment or Augmentation()
        self.seed, self.workers = seed, workers
        self.taken = 0  # steps so far

    def follow(self, lineage: Lineage) -> None:
        """Keep the frames that the weights have met out of later parts."""
        self.dataset = self.dataset.after(lineage)
        self.drawn = replace(self.drawn, dataset=self.dataset)

    def setup(self, stage: str) -> None:
        self.taken *= stage != "fit"

    def state_dict(self) -> dict[str, Any]:
        return {"taken": self.taken}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.taken = state["taken"]

    def train_dataloader(self) -> data.DataLoader:
        trainer: Any = self.trainer
        drawn = self.drawn
        count = math.ceil(drawn.lengths.sum() / (drawn.batch_frames * trainer.world_size))
        only_unrelated = self.per_frame_share == 1 or (drawn.span == 1 and not drawn.crop)
        unrelated = math.inf if only_unrelated else self.per_frame_share * _planned_steps(trainer, count) // 1

        def steps() -> Iterator[Step]:
            for index in range(self.taken, self.taken + count):
                seed = np.random.SeedSequence([self.seed, trainer.global_rank, index]).generate_state(1)[0]
                yield Step(int(seed), index < unrelated)

        return data.DataLoader(
            drawn,
            batch_size=None,
            sampler=Steps(count, steps),
            collate_fn=_unchanged,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )

    def _segments(self, part: str) -> data.DataLoader:
        trainer: Any = self.trainer
        indices: Any = range(len(self.dataset.split[part]))
        sampler: Any = data.DistributedSampler(indices, trainer.world_size, trainer.global_rank, shuffle=False)
        return data.DataLoader(indices, batch_size=None, sampler=sampler, collate_fn=_unchanged)

    def val_dataloader(self) -> data.DataLoader:
        return self._segments("val")

    def test_dataloader(self) -> data.DataLoader:
        return self._segments("test")

    def on_after_batch_transfer(self, batch: Batch | int, dataloader_idx: int) -> Batch | int:
        if isinstance(batch, int):
            return batch
        self.taken += 1
        frames, targets = self.augment(batch.frames, batch.targets, batch.seed)
        if self.drawn.crop and batch.unrelated:
            frames, targets = crops.trimmed(frames, targets, self.drawn.crop)
        return batch._replace(frames=frames, targets=targets)


def _planned_steps(trainer: Trainer, count: int) -> int:
    limit = trainer.limit_train_batches
    per_epoch = max(1, min(count, limit) if isinstance(limit, int) else int(count * limit))
    ends = (per_epoch * (trainer.max_epochs or 0), trainer.max_steps * trainer.accumulate_grad_batches)
    return min((end for end in ends if end > 0), default=0)
