"""Where a snippet moves, and a network that takes all other places from the snippet's background.

This is the plain reference of `scheme=sparse`. It computes every place and then discards most, so it saves no time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from scnn.errors import UserError

CELL = 8  # pixels to a side
WIDEST_MARGIN = 1024
DENSE_SHARE = 0.5  # of a snippet's cells. If more of them move, whole frames are as fast to compute
SPATIAL_FUNCTIONS = ("conv2d", "max_pool2d", "avg_pool2d")  # those that would spread the motion to further places


class MotionTest(NamedTuple):
    """What counts as moving."""

    threshold: float  # a cell moves if a colour of one of its pixels is more than so many levels from the background's
    margin: int  # so many cells around a moving one count as moving too


def require_motion_test(threshold: object, margin: object, prefix: str = "") -> None:
    """Refuse a user's threshold or margin that is out of range. `prefix` goes before its name in the message."""
    for name, value, least, most in (("threshold", threshold, -1, 255), ("margin", margin, 0, WIDEST_MARGIN)):
        if not (type(value) is int and least <= value <= most):
            raise UserError(f"{prefix}{name} must be a whole number from {least} to {most}, not {value!r}")


class Cells(NamedTuple):
    """The cells [B, n, H / 8, W / 8] of each frame that are computed.

    A network's fine maps come first, where motion has not spread far yet, so a margin of one cell is enough for them.
    """

    fine: Tensor  # for the maps that have several places to a cell
    coarse: Tensor  # for the others, with the whole margin

    def for_height(self, height: int) -> Tensor:
        """Return those for a map of this height."""
        return self.fine if height > self.fine.shape[2] else self.coarse

    @property
    def is_dense(self) -> Tensor:
        """Whether, in each snippet, so many cells move that all of them should be computed."""
        fine_share, coarse_share = (cells.flatten(1).count_nonzero(1) / cells.shape[1:].numel() for cells in self)
        return (fine_share + coarse_share) / 2 > DENSE_SHARE

    def with_dense_snippets_filled(self) -> "Cells":
        """Return a copy in which every cell of a dense snippet moves."""
        is_dense = self.is_dense.view(-1, 1, 1, 1)
        return Cells(self.fine | is_dense, self.coarse | is_dense)


def median_of(frames: Tensor) -> Tensor:
    """Return the background [B, 1, 3, H, W] of snippets [B, n, 3, H, W]. Of two middle values it takes the lower."""
    return frames.median(1, keepdim=True).values


def moving_cells(frames: Tensor, median: Tensor, test: MotionTest) -> Cells:
    """Find the cells of each frame that move, with their margins."""
    distance = torch.maximum(frames, median) - torch.minimum(frames, median)  # this order also suits uint8
    is_moving = (F.max_pool2d(distance.amax(2).float(), CELL, ceil_mode=True) > test.threshold).float()
    margins = (min(test.margin, 1), test.margin)
    return Cells(*(F.max_pool2d(is_moving, 2 * margin + 1, 1, margin).bool() for margin in margins))


def keeps_places(layer: object) -> bool:
    """Tell whether a layer is a convolution whose output lies place for place on its input.

    Only such a first layer of a head is sparse too. An unpadded one gathers motion from far beyond the margin.
    """
    if not isinstance(layer, nn.Conv2d):
        return False
    reach = tuple(dilation * (side - 1) / 2 for side, dilation in zip(layer.kernel_size, layer.dilation, strict=True))
    return layer.stride == (1, 1) and layer.padding == reach


class SparseSnippets(NamedTuple):
    """Snippets on their way through a network."""

    maps: Tensor  # [B * (1 + n), C, H, W]: each snippet's background, and then its frames
    cells: Cells

    def through(self, network: Callable[[Tensor], Tensor]) -> "SparseSnippets":
        """Run any network, so that each of its layers keeps a frame's own result only where that frame moves."""
        with _OnlyMoving(self.cells):
            return SparseSnippets(network(self.maps), self.cells)

    def frames(self) -> Tensor:
        """Return the frames' maps [B * n, C, H, W], without the backgrounds'."""
        return self.maps.unflatten(0, (len(self.cells.fine), -1))[:, 1:].flatten(0, 1)


class _OnlyMoving(TorchFunctionMode):
    """After each spatial function, the places that overlap no moving cell get the background's values."""

    def __init__(self, cells: Cells) -> None:
        super().__init__()
        self.cells = cells

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **kwargs or {})
        snippets, frames = self.cells.fine.shape[:2]
        if function.__name__ not in SPATIAL_FUNCTIONS or output.shape[:-3] != (snippets * (1 + frames),):
            return output
        cells = F.pad(self.cells.for_height(output.shape[2]).float(), (0, 0, 0, 0, 1, 0))  # none for the background
        is_moving = F.adaptive_max_pool2d(cells, output.shape[2:]).bool()
        maps = output.movedim(1, -1).unflatten(0, (snippets, -1))  # the channels stay last in memory
        return maps.where(is_moving[..., None], maps[:, :1]).flatten(0, 1).movedim(-1, 1)
