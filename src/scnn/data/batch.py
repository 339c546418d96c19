"""A training step's examples, and their augmentation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from scnn.data import crops
from scnn.data.augmentation import Augmentation

Augment = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]  # frames, targets and a seed to frames and targets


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
    crop: int | None = None  # if the frames are crops, their side once augmentation has cut their margin off
    views: Mapping[str, "Batch"] = {}


def augmented(batch: Batch, augment: Augment, has_boxes: bool) -> Batch:
    """Augment a batch and its views. Targets that are no boxes stay as they are."""
    if not has_boxes:
        no_boxes = torch.full((*batch.times.shape, 4), torch.nan)
        return _augmented(batch._replace(targets=no_boxes), augment)._replace(targets=batch.targets)
    # A view places its windows itself, so they keep their place and scale.
    in_place = replace(augment, shift=0, scale=0) if isinstance(augment, Augmentation) else augment
    views = {name: _augmented(windows, in_place) for name, windows in batch.views.items()}
    return _augmented(batch, augment)._replace(views=views)


def _augmented(batch: Batch, augment: Augment) -> Batch:
    """The background goes along as one more frame, without a target."""
    frames, targets, count = batch.frames, batch.targets, batch.frames.shape[1]
    if batch.background is not None:
        frames = torch.cat([frames.movedim(2, -1), batch.background.movedim(2, -1)], 1).movedim(-1, 2)
        targets = torch.cat([targets, torch.full_like(targets[:, :1], torch.nan)], 1)
    if batch.crop and isinstance(augment, Augmentation):
        augment = partial(augment, margin=(frames.shape[-1] - batch.crop) // 2)
    frames, targets = augment(frames, targets, batch.seed)
    if batch.crop:
        frames, targets = crops.trimmed(frames, targets, batch.crop)
    background = None if batch.background is None else frames[:, count:]
    return batch._replace(frames=frames[:, :count], targets=targets[:, :count], background=background)
