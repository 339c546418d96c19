"""A heatmap of centres for each class, with a box in every cell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.tasks.base import Head
from scnn.tasks.geometry import iou
from scnn.tasks.grid import cell_places

FAINTEST = 0.01  # a lower confidence becomes 0, which stands for no object
FINER = 2  # cells to a side of each of the backbone's, so that neighbours in a crowd get a peak each
SAME_OBJECT = 0.6  # IoU
OUTRANKED = 0.7
TYPICAL_CELLS = 4.0  # the side of a box before training


class CentreHead(Head):
    """Three convolutions, whose last gives four finer cells for each cell of the feature map."""

    takes_crops = True

    def __init__(self, shape: torch.Size, classes: Sequence[str], hidden: int = 128) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(shape[0], hidden, 3, padding=1), nn.Conv2d(hidden, hidden, 1)
        self.last = nn.Conv2d(hidden, FINER**2 * (4 + len(classes)), 1)
        with torch.no_grad():  # nearly every cell is background
            assert self.last.bias is not None
            self.last.bias[FINER**2 * 4 :] = -4.0

    def forward(self, hidden: Tensor) -> Tensor:
        """Return [F, H, W, 4 + classes]: each cell's box, and its logit of being each class's centre."""
        hidden = self.second(hidden.relu()).relu()
        with torch.autocast(hidden.device.type, enabled=False):
            raw = F.pixel_shuffle(self.last(hidden.to(self.last.weight.dtype)), FINER).movedim(1, -1)
        cells = TYPICAL_CELLS * raw[..., 2:4].clamp(-6, 6).exp()
        sizes = cells[..., :1] / raw.shape[2], cells[..., 1:] / raw.shape[1]  # a CUDA graph takes no new constant
        return torch.cat([cell_places(raw), *sizes, raw[..., 4:]], -1)

    def detect(self, raw: Tensor, most: int) -> Tensor:
        """Return [F, most, 6]: box, class and confidence at the highest peaks."""
        classes = raw.shape[-1] - 4
        ranked = (raw[..., 4:] - _shortfall(raw)).flatten(1)
        best, index = ranked.topk(min(most, ranked.shape[1]))
        boxes = raw[..., :4].flatten(1, 2).gather(1, (index // classes)[..., None].expand(-1, -1, 4))
        confidence = best.sigmoid()
        confidence = confidence * (confidence >= FAINTEST)
        return torch.cat([boxes, (index % classes).to(raw.dtype)[..., None], confidence[..., None]], -1)


def _shortfall(raw: Tensor) -> Tensor:
    """Return what a logit loses to a higher neighbour: all if their boxes are the same, and a little if they are not.

    In a crowd, adjacent cells answer for different objects, so the highest cell alone would lose many.
    """
    height, width = raw.shape[1:3]
    padded = F.pad(raw, (0, 0, 1, 1, 1, 1), value=-100)
    around = torch.stack([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)])
    same = iou(around, raw)[..., None] > SAME_OBJECT
    return ((around[..., 4:] > raw[..., 4:]) * torch.where(same, 100.0, OUTRANKED)).amax(0)
