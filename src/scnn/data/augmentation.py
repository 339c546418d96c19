"""One random flip, shift, scale and colour change for each snippet."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass
class Augmentation:
    flip: bool = True
    shift: float = 0.15  # at most this share of the frame
    scale: float = 0.25  # the zoom's logarithm lies within this of zero
    colour: float = 0.2  # the most change in brightness and contrast


def augment(frames: Tensor, boxes: Tensor, settings: Augmentation, seed: int) -> tuple[Tensor, Tensor]:
    """uint8 frames [B, n, H, W, 3] and boxes [B, n, 4] to float frames [B, n, 3, H, W], channels last, and boxes."""
    snippets, _, height, width, _ = frames.shape
    draws = (2 * torch.rand(snippets, 9, generator=torch.Generator().manual_seed(seed)) - 1).to(frames.device)
    zoom = (settings.scale * draws[:, :1]).exp().repeat(1, 2)
    if settings.flip:
        zoom[:, 0] *= torch.where(draws[:, 1] < 0, -1, 1)
    shift = settings.shift * draws[:, 2:4]

    centres = (boxes[..., :2] - 0.5) * zoom[:, None] + 0.5 + shift[:, None]
    moved = torch.cat([centres, boxes[..., 2:] * zoom.abs()[:, None]], -1)
    moved = moved.masked_fill(((centres < 0) | (centres > 1)).any(-1, keepdim=True), torch.nan)

    x, y = (
        ((2 * torch.arange(count, device=frames.device) + 1) / count - 1 - 2 * shift[:, axis, None])
        / zoom[:, axis, None]
        for axis, count in enumerate((width, height))
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    gain = 1 + settings.colour * (draws[:, 4:5] + draws[:, 5:8] / 3)
    offset = 128 * (1 - gain.mean(1, keepdim=True) + settings.colour * draws[:, 8:] / 2)
    stacked = frames.movedim(-1, 2).to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)
    # Border padding: a reflection would show the target twice.
    sampled = F.grid_sample(stacked, grid, padding_mode="border", align_corners=False).unflatten(1, (-1, 3))
    sampled.mul_(gain[:, None, :, None, None]).add_(offset[:, None, :, None, None]).clamp_(0, 255)
    return sampled.flatten(0, 1).contiguous(memory_format=torch.channels_last).unflatten(0, (snippets, -1)), moved
