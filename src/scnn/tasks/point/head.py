"""A point in every cell. The cells compete in one softmax."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from scnn.tasks.base import Head
from scnn.tasks.grid import cell_places, cells_around, choice_loss, peaks


@dataclass(frozen=True)
class Matched:
    """What a loss term sees of F frames."""

    raw: Tensor
    errors: Tensor  # [F]: how far the cells around the target place it wrongly, in cells
    confidence_loss: Tensor  # [F]
    present: Tensor  # [F]
    labelled: Tensor  # [F]; the other frames must count in no term


class PointHead(Head):
    """Its layers see one cell each: they run for every frame, also where the backbone does not."""

    takes_crops = True

    def __init__(self, shape: torch.Size, hidden: int = 32) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(shape[0], hidden, 1), nn.Conv2d(hidden, 3, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        """Return [F, H, W, 3]: the point's offset from the cell's centre, and the cell's logit."""
        with torch.autocast(hidden.device.type, enabled=False):
            return self.last(hidden.relu().to(self.last.weight.dtype)).movedim(1, -1)

    def candidates(self, raw: Tensor, count: int) -> Tensor:
        """Return the likeliest points with their chances, as [F, count, 3]."""
        return peaks(raw[..., 2], cell_places(raw), count)

    def match(self, raw: Tensor, points: Tensor, present: Tensor, labelled: Tensor) -> Matched:
        """Measure the cells around each of the points [F, 2], which mean nothing where `present` is false."""
        height, width = raw.shape[1:3]
        cells, shares = cells_around(points, height, width)
        placed = cell_places(raw).flatten(1, 2).gather(1, cells[..., None].expand(-1, -1, 2))
        across, down = (placed - points[:, None]).abs().unbind(2)
        errors = across * width + down * height
        chosen = choice_loss(raw[..., 2].flatten(1), cells, shares, present)
        return Matched(raw, (errors * shares).sum(1), chosen, present, labelled)
