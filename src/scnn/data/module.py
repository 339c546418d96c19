"""The LightningDataModule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils import data
from typing_extensions import override

from scnn.data.augmentation import Augmentation
from scnn.data.batch import Augment, Batch, augmented
from scnn.data.dataset import Dataset
from scnn.data.lineage import Lineage
from scnn.data.sampler import Sampler, Step
from scnn.data.splits import Segment
from scnn.model.spec import DetectorSpec
from scnn.targets import build

PIECE_FRAMES = 32  # the least adjacent frames in each piece of a sample for validation


class _Steps(data.DistributedSampler):
    """An epoch's steps. Each process draws its own, so Lightning must not divide them again."""

    def __init__(self, count: int, steps: Callable[[], Iterator[Step]]) -> None:
        super().__init__(range(count), 1, 0)  # type: ignore[arg-type]
        self.steps = steps

    def __iter__(self) -> Iterator[Any]:
        return self.steps()


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # a forked process lacks the threads of its parent's pool


class VideoData(LightningDataModule):
    """Hands out a `Batch` for each training step, and a segment's number for each validation or test step.

    The loader's workers read the frames, extract each snippet's sources by ICA, and augment them. Batches are those
    of each device.
    """

    def __init__(
        self,
        dataset: Dataset,
        spec: DetectorSpec,  # its size, task and scheme say what is drawn
        every: int = 1,  # the step between a snippet's frames, and between detected frames in validation
        batch_frames: int = 64,
        batch_snippets: int = 4,
        per_frame_share: float = 0.75,  # the share of the steps, at the start, on shuffled frames
        augment: Augment | None = None,
        seed: int = 0,
        workers: int = 0,
        crop: int | None = None,  # the side of the crops that are cut from shuffled frames
        crop_snippets: bool = False,  # whether they are cut from snippets too
        noise: float = 0.0,  # sensor noise on training and validation frames, in grey levels
        validation_frames: int | None = None,  # about as many as a validation runs on; None is all of them
    ) -> None:
        super().__init__()
        self.dataset = dataset.for_task(spec.task)
        self.cache = dataset.frames(spec.height, spec.width)
        scheme = build(spec.scheme, "scheme")
        self.sampler = Sampler(
            self.dataset, self.cache, batch_frames, batch_snippets, scheme, every, crop, crop_snippets, noise
        )
        self.augmented = partial(augmented, augment=augment or Augmentation(), has_boxes=self.dataset.task.has_boxes)
        self.every, self.per_frame_share, self.seed, self.workers = every, per_frame_share, seed, workers
        self.validation_frames = validation_frames
        self.steps_taken = 0

    def respect(self, lineage: Lineage) -> None:
        """Keep the frames that the weights have seen out of the later splits."""
        self.dataset = self.dataset.without_leaks_from(lineage)
        self.sampler = replace(self.sampler, dataset=self.dataset)

    @override
    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.steps_taken = 0

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"taken": self.steps_taken}

    @override
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_taken = state["taken"]

    @override
    def train_dataloader(self) -> data.DataLoader:
        trainer: Any = self.trainer
        count = self.dataset.steps_per_epoch(self.sampler.batch_frames * trainer.world_size)
        if self.per_frame_share == 1 or (self.sampler.sampling.is_per_frame and not self.sampler.crop):
            shuffled_steps = math.inf
        else:
            shuffled_steps = math.floor(self.per_frame_share * _planned_steps(trainer, count))

        def steps() -> Iterator[Step]:
            for number in range(self.steps_taken, self.steps_taken + count):
                seed = np.random.SeedSequence([self.seed, trainer.global_rank, number]).generate_state(1)[0]
                yield Step(int(seed), shuffled=number < shuffled_steps)

        return data.DataLoader(
            self.sampler,
            batch_size=None,
            sampler=_Steps(count, steps),
            collate_fn=self.augmented,
            num_workers=self.workers,
            worker_init_fn=_start_worker,
            persistent_workers=self.workers > 0,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )

    def segments(self, split: str) -> list[Segment]:
        """Return the segments that a validation or a test runs on."""
        if split != "val" or self.validation_frames is None:
            return self.dataset.split[split]
        piece_frames = max(PIECE_FRAMES, 2 * self.sampler.scheme.context * self.every)
        return self.dataset.sample("val", self.validation_frames, piece_frames)

    def _segment_numbers(self, split: str) -> data.DataLoader:
        trainer: Any = self.trainer
        numbers: Any = range(len(self.segments(split)))
        sampler: Any = data.DistributedSampler(numbers, trainer.world_size, trainer.global_rank, shuffle=False)
        return data.DataLoader(numbers, batch_size=None, sampler=sampler, collate_fn=_unchanged)

    @override
    def val_dataloader(self) -> data.DataLoader:
        return self._segment_numbers("val")

    @override
    def test_dataloader(self) -> data.DataLoader:
        return self._segment_numbers("test")

    @override
    def on_after_batch_transfer(self, batch: Batch | int, dataloader_idx: int) -> Batch | int:
        if isinstance(batch, Batch):
            self.steps_taken += 1
        return batch


def _planned_steps(trainer: Trainer, steps_per_epoch: int) -> int:
    limit = trainer.limit_train_batches
    per_epoch = max(1, min(steps_per_epoch, limit) if isinstance(limit, int) else int(steps_per_epoch * limit))
    ends = (per_epoch * (trainer.max_epochs or 0), trainer.max_steps * trainer.accumulate_grad_batches)
    return min((end for end in ends if end > 0), default=0)
