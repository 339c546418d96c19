"""Training on windows of a frame. A small target leaves most of a whole frame's arithmetic with nothing to learn."""

import numpy as np
import torch
from torch import Tensor

NEAR_TARGET = 2 / 3  # the others show what is no target
WHERE_IT_MOVES = 0.75  # of those others, before a fixed camera; the rest lie anywhere
MARGIN = 1.5  # cut larger first, so that augmentation has real pixels to shift into view
TARGET_SIZES = 3  # the least that a window spans
COARSE = 4  # the step between the pixels in which motion is looked for


def side_for(least: int | None, targets: Tensor, height: int, width: int) -> int | None:
    """The windows' side, or None where they would save too little."""
    if least is None:
        return None
    large = np.quantile((targets[:, 2:4] * torch.tensor([width, height])).amax(1).numpy(), 0.75)
    side = max(least, 32 * int(np.ceil(TARGET_SIZES * large / 32)))
    return side if MARGIN * side <= min(height, width) else None


def moving_place(frame: np.ndarray, other: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A pixel's x and y, drawn by how much it differs between two frames."""
    first, second = (own[::COARSE, ::COARSE, 1].astype(np.float32) for own in (frame, other))
    weights = np.cumsum(np.maximum(abs(first - second) - 8, 0.01), dtype=float)  # less is the codec's noise
    row, column = divmod(int(np.searchsorted(weights, random.random() * weights[-1])), first.shape[1])
    return COARSE * np.array([column, row])


def corners(
    targets: np.ndarray, size: np.ndarray, side: int, random: np.random.Generator, moving: np.ndarray | None = None
) -> np.ndarray:
    """Of windows with their margin, for one target's centre [B, 2] in each frame. `moving` has a place in each."""
    jitter = random.uniform(-0.3, 0.3, targets.shape) * side
    near, elsewhere = targets * size + jitter, random.uniform(0, 1, targets.shape) * size
    chosen = (random.random((len(targets), 1)) < NEAR_TARGET) & ~np.isnan(near)
    if moving is not None:
        elsewhere = np.where(random.random((len(targets), 1)) < WHERE_IT_MOVES, moving + jitter, elsewhere)
    wide = int(MARGIN * side)
    return np.clip(np.where(chosen, near, elsewhere) - wide / 2, 0, size - wide).astype(int)


def seen_through(targets: Tensor, size: np.ndarray, corners: np.ndarray, side: int) -> Tensor:
    """Targets [B, ..., D], in fractions of the frame, in fractions of each one's window. Those outside it are NaN."""
    scale, origins = targets.new_tensor(size), targets.new_tensor(corners).view(-1, *[1] * (targets.dim() - 2), 2)
    centres = (targets[..., :2] * scale - origins) / side
    moved = torch.cat([centres, targets[..., 2:4] * scale / side, targets[..., 4:]], -1)
    return moved.masked_fill(((centres < 0) | (centres > 1)).any(-1, keepdim=True), torch.nan)


def trimmed(frames: Tensor, targets: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Without the margin."""
    wide = frames.shape[-1]
    start = (wide - side) // 2
    inner = frames[..., start : start + side, start : start + side].movedim(2, -1).contiguous().movedim(-1, 2)
    return inner, seen_through(targets, np.array([wide, wide]), np.array([[start, start]]), side)
