"""Finding a scene cut among a few adjacent frames."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from scnn.schemes.streaming import Frame

LEAST_CHANGE = 8.0  # in grey levels, between thumbnails
STANDS_OUT = 3.0  # over the typical step, so that a fast pan is no cut


def glimpse(pixels: Tensor) -> Tensor:
    """All that is looked at of frames [..., H, W, 3]. A glimpse's own glimpse is the same."""
    step = max(1, min(pixels.shape[-3:-1]) // 32)
    return pixels[..., ::step, ::step, :]


def changes(frames: Tensor) -> Tensor:
    """How much each of uint8 [n, H, W, 3] frames differs from the one before it: [n - 1]."""
    thumbnails = F.adaptive_avg_pool2d(glimpse(frames).movedim(-1, 1).float(), 8)
    return thumbnails.diff(dim=0).abs().mean((1, 2, 3))


def first_after_cut(frames: Sequence[Frame]) -> int | None:
    """Of three or more frames. Those between are looked at only if the two ends differ."""
    if changes(torch.stack([glimpse(frames[0].pixels), glimpse(frames[-1].pixels)])) < LEAST_CHANGE:
        return None
    steps = changes(torch.stack([glimpse(frame.pixels) for frame in frames]))
    return int(steps.argmax()) + 1 if steps.max() > max(LEAST_CHANGE, STANDS_OUT * steps.median().item()) else None
