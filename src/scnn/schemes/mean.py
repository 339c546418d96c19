"""One pass on the plain mean of N frames. It is a baseline for an SCNN on the aligned crops of `scheme=follow`."""

from torch import Tensor, nn
from typing_extensions import override

from scnn.schemes.base import Scheme
from scnn.schemes.change import mean_of
from scnn.schemes.sampling import Sampling


class Mean(Scheme):
    """Gives each of N frames the features of their mean."""

    def __init__(self, N: int = 16) -> None:
        super().__init__()
        self.span = N  # the snippet length
        self.ceiling = float(N)  # the most speed-up

    @property
    @override
    def sampling(self) -> Sampling:
        return Sampling(example_frames=self.span, pretrains=True)  # it starts from the per-frame network

    @override
    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return mean_of(frames * scale + shift).squeeze(1)  # [B, 3, H, W]

    @override
    def spread(self, features: Tensor, first: nn.Module) -> Tensor:
        """Run the head's first layer once, and repeat its map for each frame."""
        return first(features).repeat_interleave(self.span, 0)
