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
    """Return the crops' side for these boxes [K, 4], or None where crops would save too little."""
    if least is None or not len(targets):
        return None
    large = np.quantile((targets[:, 2:4] * torch.tensor([width, height])).amax(1).numpy(), 0.75)
    side = max(least, 32 * int(np.ceil(TARGET_SIZES * large / 32)))
    return side if MARGIN * side <= min(height, width) else None


def moving_place(frame: np.ndarray, other: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a pixel's x and y by how much it differs between two frames."""
    first, second = (pixels[::COARSE, ::COARSE, 1].astype(np.float32) for pixels in (frame, other))
    weights = np.cumsum(np.maximum(abs(first - second) - 8, 0.01), dtype=float)  # less is the codec's noise
    row, column = divmod(int(np.searchsorted(weights, random.random() * weights[-1])), first.shape[1])
    return COARSE * np.array([column, row])


def choose_regions(
    targets: Tensor, frame_shape: tuple[int, ...], side: int, moving: list[np.ndarray], random: np.random.Generator
) -> tuple[list[tuple[slice, slice]], Tensor]:
    """Choose a crop with its margin for each example. Return its rows and columns, and the targets as it sees them.

    `targets` is [B, n, ...], and `moving` may hold a place for each example where something moves.
    """
    size, outer_side = np.array(frame_shape[1::-1]), int(MARGIN * side)
    centres = _one_centre(targets, random)
    jitter = random.uniform(-0.3, 0.3, centres.shape) * side
    near, elsewhere = centres * size + jitter, random.uniform(0, 1, centres.shape) * size
    is_near = (random.random((len(centres), 1)) < NEAR_TARGET) & ~np.isnan(near)
    if moving:
        elsewhere = np.where(random.random((len(centres), 1)) < WHERE_IT_MOVES, np.array(moving) + jitter, elsewhere)
    corners = np.clip(np.where(is_near, near, elsewhere) - outer_side / 2, 0, size - outer_side).astype(int)
    regions = [(slice(y, y + outer_side), slice(x, x + outer_side)) for x, y in corners]
    return regions, seen_through(targets, size, corners, outer_side)


def _one_centre(targets: Tensor, random: np.random.Generator) -> np.ndarray:
    """Return the centre [B, 2] of a random target in each example, or NaN for an example without any."""
    centres = targets[..., :2].reshape(len(targets), -1, 2).numpy()
    if centres.shape[1] == 1:
        return centres[:, 0]
    lots = random.random(centres.shape[:2]) * ~np.isnan(centres[..., 0])
    return centres[np.arange(len(centres)), lots.argmax(1)]


def seen_through(targets: Tensor, size: np.ndarray, corners: np.ndarray, side: int) -> Tensor:
    """Turn targets [B, ..., D] from fractions of the frame into fractions of their crop. Those outside become NaN."""
    scale, origins = targets.new_tensor(size), targets.new_tensor(corners).view(-1, *[1] * (targets.dim() - 2), 2)
    centres = (targets[..., :2] * scale - origins) / side
    moved = torch.cat([centres, targets[..., 2:4] * scale / side, targets[..., 4:]], -1)
    return moved.masked_fill(((centres < 0) | (centres > 1)).any(-1, keepdim=True), torch.nan)


def trimmed(frames: Tensor, targets: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Cut the margin off crops [B, n, 3, H, W], and move their targets alike."""
    wide = frames.shape[-1]
    start = (wide - side) // 2
    inner = frames[..., start : start + side, start : start + side].movedim(2, -1).contiguous().movedim(-1, 2)
    return inner, seen_through(targets, np.array([wide, wide]), np.array([[start, start]]), side)
