"""Training on windows of a frame. A small target leaves most of a whole frame's arithmetic with nothing to learn."""

import numpy as np
import torch
from torch import Tensor

NEAR_TARGET = 2 / 3  # the others lie anywhere, to show what is no target
MARGIN = 1.5  # cut larger first, so that augmentation has real pixels to shift into view
TARGET_SIZES = 3  # the least that a window spans


def side_for(least: int | None, targets: Tensor, height: int, width: int) -> int | None:
    """The windows' side, or None where they would save too little."""
    if least is None:
        return None
    large = np.quantile((targets[:, 2:4] * torch.tensor([width, height])).amax(1).numpy(), 0.75)
    side = max(least, 32 * int(np.ceil(TARGET_SIZES * large / 32)))
    return side if MARGIN * side <= min(height, width) else None


def _cut(frames: Tensor, targets: Tensor, corners: Tensor, side: int) -> tuple[Tensor, Tensor]:
    size = targets.new_tensor(frames.shape[:2:-1])
    pieces = [
        own[..., y : y + side, x : x + side].movedim(1, -1)
        for own, (x, y) in zip(frames, corners.tolist(), strict=True)
    ]
    centres = (targets[..., :2] * size - corners[:, None].to(size)) / side
    moved = torch.cat([centres, targets[..., 2:4] * size / side], -1)
    outside = ((centres < 0) | (centres > 1)).any(-1, keepdim=True)
    return torch.stack(pieces).movedim(-1, 2), moved.masked_fill(outside, torch.nan)


def drawn_windows(frames: Tensor, targets: Tensor, side: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Of frames [B, 1, 3, H, W], with their margin."""
    size, wide = np.array(frames.shape[:2:-1]), int(MARGIN * side)
    near = targets[:, 0, :2].numpy() * size + random.uniform(-0.3, 0.3, (len(frames), 2)) * side
    anywhere = random.uniform(0, 1, near.shape) * size
    centres = np.where((random.random((len(frames), 1)) < NEAR_TARGET) & ~np.isnan(near), near, anywhere)
    return _cut(frames, targets, torch.from_numpy(np.clip(centres - wide / 2, 0, size - wide)).long(), wide)


def trimmed(frames: Tensor, targets: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Without the margin."""
    return _cut(frames, targets, torch.full((len(frames), 2), (frames.shape[-1] - side) // 2), side)
