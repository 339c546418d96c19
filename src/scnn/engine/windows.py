"""The square windows that our convolutions read."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

Size = tuple[int, int]


class SquareWindow(NamedTuple):
    """The places that a convolution or a pooling reads for one of its output."""

    side: int
    stride: int
    padding: int
    dilation: int = 1

    def output_size(self, size: Sequence[int]) -> Size:
        """Return the size of a convolution's output."""
        height, width = (
            (side + 2 * self.padding - self.dilation * (self.side - 1) - 1) // self.stride + 1 for side in size
        )
        return height, width

    @property
    def constants(self) -> dict[str, int]:
        """The macros that specialise a kernel for it."""
        return {"KERNEL": self.side, "STEP": self.stride, "MARGIN": self.padding, "DILATION": self.dilation}


def is_square(layer: nn.Conv2d) -> bool:
    """Tell whether a convolution treats rows and columns alike."""
    return all(pair[0] == pair[1] for pair in (layer.kernel_size, layer.stride, layer.padding, layer.dilation))


def window_of(layer: nn.Conv2d) -> SquareWindow:
    """Return a square convolution's window."""
    return SquareWindow(layer.kernel_size[0], layer.stride[0], int(layer.padding[0]), layer.dilation[0])
