"""Finding a scene cut among a few adjacent frames."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from scnn.schemes.streaming import Frame

LEAST_CHANGE = 8.0  # in grey levels, between thumbnails
STANDS_OUT = 3.0  # over the typical step, so that a fast pan is no cut


def thumbnail(pixels: Tensor) -> Tensor:
    """Return the few pixels of frames [..., H, W, 3] in which cuts are looked for. A thumbnail's is itself."""
    step = max(1, min(pixels.shape[-3:-1]) // 32)
    return pixels[..., ::step, ::step, :]


def _changes(frames: Sequence[Frame]) -> Tensor:
    """Return how much each of n frames differs from the one before it, as [n - 1]."""
    thumbnails = torch.stack([thumbnail(frame.pixels) for frame in frames])
    coarse = F.adaptive_avg_pool2d(thumbnails.movedim(-1, 1).float(), 8)
    return coarse.diff(dim=0).abs().mean((1, 2, 3))


def find_cuts(keys: Sequence[Frame], gaps: Sequence[Sequence[Frame]]) -> list[int | None]:
    """For each gap between two key frames, count its frames before a cut. Give None for a gap without a cut.

    The frames of a gap are looked at only if its two key frames differ.
    """
    cuts: list[int | None] = [None] * len(gaps)
    for number, change in enumerate(_changes(keys).tolist()):
        if gaps[number] and change >= LEAST_CHANGE:
            steps = _changes([keys[number], *gaps[number], keys[number + 1]])
            if steps.max() > max(LEAST_CHANGE, STANDS_OUT * steps.median().item()):
                cuts[number] = int(steps.argmax())
    return cuts
