"""The LightningDataModule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils import data

from scnn.data import crops
from scnn.data.augmentation import Augmentation
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.drawing import Batch, Drawn, Step
from scnn.data.lineage import Lineage
from scnn.model.spec import DetectorSpec
from scnn.targets import build

Augment = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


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
        spec: DetectorSpec,  # its size and its scheme say what is drawn
        every: int = 1,  # the step between a snippet's frames, and between detected frames in validation
        batch_frames: int = 64,
        batch_snippets: int = 4,
        per_frame_share: float = 0.75,  # the share of the steps, at the start, on unrelated frames
        augment: Augment | None = None,
        seed: int = 0,
        workers: int = 0,
        crop: int | None = None,  # the side of the windows that are cut from unrelated frames
        crop_snippets: bool = False,  # whether they are cut from snippets too
        noise: float = 0.0,  # sensor noise on training and validation frames, in grey levels
    ) -> None:
        super().__init__()
        dataset = dataset.seen_by(build(spec.task, "task"))
        self.dataset, self.height, self.width, self.every = dataset, spec.height, spec.width, every
        self.cache, scheme = (
            FrameCache(dataset.clips, spec.height, spec.width, dataset.cache),
            build(spec.scheme, "scheme"),
        )
        self.drawn = Drawn(dataset, self.cache, batch_frames, batch_snippets, scheme, every, crop, crop_snippets, noise)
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
        only_unrelated = self.per_frame_share == 1 or (drawn.scheme.is_per_frame and not drawn.crop)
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
        # A view places its own windows, so they keep their place and scale.
        still = replace(self.augment, shift=0, scale=0) if isinstance(self.augment, Augmentation) else self.augment
        views = {name: _augmented(own, still, None) for name, own in batch.views.items()}
        return _augmented(batch, self.augment, self.drawn.crops(batch.unrelated))._replace(views=views)


def _augmented(batch: Batch, augment: Augment, crop: int | None) -> Batch:
    """The background goes along as one more frame, without a target."""
    frames, targets, count = batch.frames, batch.targets, batch.frames.shape[1]
    if batch.background is not None:
        frames = torch.cat([frames, batch.background], 1)
        targets = torch.cat([targets, torch.full_like(targets[:, :1], torch.nan)], 1)
    if crop and isinstance(augment, Augmentation):
        augment = partial(augment, margin=(frames.shape[-1] - crop) // 2)
    frames, targets = augment(frames, targets, batch.seed)
    if crop:
        frames, targets = crops.trimmed(frames, targets, crop)
    background = None if batch.background is None else frames[:, count:]
    return batch._replace(frames=frames[:, :count], targets=targets[:, :count], background=background)


def _planned_steps(trainer: Trainer, count: int) -> int:
    limit = trainer.limit_train_batches
    per_epoch = max(1, min(count, limit) if isinstance(limit, int) else int(count * limit))
    ends = (per_epoch * (trainer.max_epochs or 0), trainer.max_steps * trainer.accumulate_grad_batches)
    return min((end for end in ends if end > 0), default=0)
