"""The LightningDataModule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils import data

from scnn.canonical.extraction import extract_up_to
from scnn.canonical.form import Canonical
from scnn.data.augmentation import Augmentation, augment
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.splits import Segment
from scnn.detection.detector import DetectorSpec


@dataclass(frozen=True)
class Feeding:
    """What training is fed, on each device."""

    batch_frames: int  # unrelated frames in a step
    batch_snippets: int
    per_frame_share: float  # the share of the steps, at the start, on unrelated frames
    every: int  # the step between a snippet's frames
    ica: bool
    augmentation: Augmentation
    seed: int
    workers: int


class Batch(NamedTuple):
    frames: Tensor  # [B, n, 3, H, W]; unrelated frames have n = 1
    form: Canonical | None  # None for unrelated frames
    targets: Tensor  # [B, n, 4]
    times: Tensor  # [B, n]


class Step(NamedTuple):
    seed: int
    per_frame: bool


class Drawn(data.Dataset):
    """A step's frames, from its seed alone, so that a resumed run sees what an unbroken one would."""

    def __init__(self, dataset: Dataset, cache: FrameCache, feeding: Feeding, span: int) -> None:
        self.cache, self.feeding, self.span = cache, feeding, span
        self.segments = dataset.split["train"]
        self.targets = [targets.numpy() for targets in dataset.targets]
        self.times = [clip.times for clip in dataset.clips]
        self.lengths = np.array([segment.stop - segment.start for segment in self.segments])

    def __getitem__(self, step: Step) -> dict[str, Any]:
        random, every = np.random.default_rng(step.seed), self.feeding.every
        count, length = self.feeding.batch_frames, 1
        if not step.per_frame:
            # Short segments take their turn at their own length; nothing is padded.
            leader = random.choice(self.lengths, p=self.lengths / self.lengths.sum())
            count, length = self.feeding.batch_snippets, min(self.span, (leader - 1) // every + 1)
        reach = (length - 1) * every + 1
        weights = self.lengths * (self.lengths >= reach)
        frames = np.empty((count, length, *self.cache.shape), np.uint8)
        targets, times = [], []
        for slot, chosen in enumerate(random.choice(len(weights), count, p=weights / weights.sum())):
            clip, start, stop = self.segments[chosen]
            first = int(random.integers(start, stop - reach + 1))
            self.cache.read(clip, range(first, first + reach, every), frames[slot])
            targets.append(self.targets[clip][first : first + reach : every])
            times.append(self.times[clip][first : first + reach : every])
        arrays = {"frames": frames, "targets": np.stack(targets), "times": np.stack(times)}
        return {name: torch.from_numpy(array) for name, array in arrays.items()} | step._asdict()


class Steps(data.Sampler):
    def __init__(self, trainer: Trainer, feeding: Feeding, count: int, per_frame_share: float) -> None:
        self.trainer, self.seed, self.count, self.per_frame_share = trainer, feeding.seed, count, per_frame_share
        self.epoch = 0

    def __len__(self) -> int:
        return self.count

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Step]:
        trainer = self.trainer
        limit = trainer.limit_train_batches
        per_epoch = max(1, min(self.count, limit) if isinstance(limit, int) else int(self.count * limit))
        total = per_epoch * (trainer.max_epochs or 0)
        if trainer.max_steps > 0:
            total = min(total, trainer.max_steps * trainer.accumulate_grad_batches)
        # A resumed trainer makes its first iterator before it sets the epoch.
        first = max(self.epoch, trainer.current_epoch) * per_epoch
        for index in range(first, first + self.count):
            seed = np.random.SeedSequence([self.seed, trainer.global_rank, index]).generate_state(1)[0]
            yield Step(int(seed), self.per_frame_share == 1 or index < int(self.per_frame_share * total))


def _unchanged(item: Any) -> Any:
    return item


class SnippetData(LightningDataModule):
    """Hands out augmented, ICA-extracted snippets for training, and whole segments for validation.

    Workers only read bytes. Augmentation and extraction run on the training device, since a GPU outruns any number
    of workers that do them in floating point.
    """

    trainer: Trainer

    def __init__(self, dataset: Dataset, cache: FrameCache, spec: DetectorSpec, feeding: Feeding) -> None:
        super().__init__()
        self.dataset, self.cache, self.spec, self.feeding = dataset, cache, spec, feeding

    def train_dataloader(self) -> data.DataLoader:
        feeding = self.feeding
        share = 1.0 if self.spec.m is None else feeding.per_frame_share
        count = math.ceil(self.dataset.frames_in("train") / (feeding.batch_frames * self.trainer.world_size))
        return data.DataLoader(
            Drawn(self.dataset, self.cache, feeding, self.spec.span),
            batch_size=None,
            sampler=Steps(self.trainer, feeding, count, share),
            collate_fn=_unchanged,
            num_workers=feeding.workers,
            persistent_workers=feeding.workers > 0,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
        )

    def val_dataloader(self) -> data.DataLoader:
        segments: Any = self.dataset.split["val"]
        sampler: data.Sampler = data.DistributedSampler(
            segments, self.trainer.world_size, self.trainer.global_rank, shuffle=False
        )
        return data.DataLoader(segments, batch_size=None, sampler=sampler, collate_fn=_unchanged)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch | Segment:
        if isinstance(batch, Segment):
            return batch
        frames, targets = augment(batch["frames"], batch["targets"], self.feeding.augmentation, batch["seed"])
        form = None
        if self.spec.m is not None and not batch["per_frame"]:
            form = extract_up_to(frames, self.spec.m, ica=self.feeding.ica, seed=batch["seed"])
        return Batch(frames, form, targets, batch["times"])
