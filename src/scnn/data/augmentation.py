"""One random flip, shift, scale and colour change for each snippet."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from scnn.errors import UserError, require_range

PIECE_VALUES = 700_000


@dataclass(frozen=True)
class Augmentation:
    """The `augment.*` keys, as a function of a batch."""

    flip: bool = True
    shift: float = 0.15  # at most this share of the frame
    scale: float = 0.25  # the zoom's logarithm lies within this of zero
    colour: float = 0.2  # the most change in brightness and contrast

    def __post_init__(self) -> None:
        if not isinstance(self.flip, int):
            raise UserError(f"augment.flip must be true or false, not {self.flip!r}")
        for name in ("shift", "scale", "colour"):
            require_range(f"augment.{name}", getattr(self, name), 0, 1)

    def __call__(self, frames: Tensor, boxes: Tensor, seed: int, margin: int = 0) -> tuple[Tensor, Tensor]:
        """Turn uint8 frames [B, n, 3, H, W] into float ones, and move the boxes that the rows [B, n, ...] start with.

        The pixels of a `margin` that will be cut off are left unset.
        """
        frames, moved = _augment(frames.movedim(2, -1), boxes.flatten(1, -2), self, seed, margin)
        return frames, moved.view_as(boxes)


def _augment(frames: Tensor, boxes: Tensor, settings: Augmentation, seed: int, margin: int) -> tuple[Tensor, Tensor]:
    snippets, _, height, width, _ = frames.shape
    draws = (2 * torch.rand(snippets, 9, generator=torch.Generator().manual_seed(seed)) - 1).to(frames.device)
    zoom = (settings.scale * draws[:, :1]).exp().repeat(1, 2)
    if settings.flip:
        zoom[:, 0] *= torch.where(draws[:, 1] < 0, -1, 1)
    shift = settings.shift * draws[:, 2:4]

    centres = (boxes[..., :2] - 0.5) * zoom[:, None] + 0.5 + shift[:, None]
    moved = torch.cat([centres, boxes[..., 2:4] * zoom.abs()[:, None], boxes[..., 4:]], -1)
    moved = moved.masked_fill(((centres < 0) | (centres > 1)).any(-1, keepdim=True), torch.nan)

    x, y = (
        ((2 * torch.arange(count, device=frames.device) + 1) / count - 1 - 2 * shift[:, axis, None])
        / zoom[:, axis, None]
        for axis, count in enumerate((width, height))
    )
    gain = (1 + settings.colour * (draws[:, 4:5] + draws[:, 5:8] / 3))[:, None, :, None, None]
    offset = 128 * (1 - gain.mean(2, keepdim=True) + settings.colour * draws[:, 8, None, None, None, None] / 2)
    result = torch.empty(frames.shape, device=frames.device).movedim(-1, 2)
    rows, columns = slice(margin, height - margin), slice(margin, width - margin)
    # A CPU is twice as fast on pieces that stay in its cache.
    step = snippets if frames.is_cuda else max(2, PIECE_VALUES // frames[0].numel())
    for start in range(0, snippets, step):
        piece = slice(start, start + step)
        grid = torch.view_as_real(torch.complex(x[piece, None, columns], y[piece, rows, None]))
        stacked = frames[piece].movedim(-1, 2).flatten(1, 2).float()
        # Border padding: a reflection would show the target twice.
        sampled = F.grid_sample(stacked, grid, padding_mode="border", align_corners=False).unflatten(1, (-1, 3))
        result[piece, ..., rows, columns] = sampled.mul_(gain[piece]).add_(offset[piece]).clamp_(0, 255)
    return result, moved
