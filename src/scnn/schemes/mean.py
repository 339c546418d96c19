"""One pass on the plain mean of N frames, whose answer serves them all. It is SCNN's rival on aligned windows."""

from torch import Tensor, nn
from typing_extensions import override

from scnn.schemes.base import Scheme
from scnn.schemes.change import mean_of
from scnn.schemes.sampling import Sampling


class Mean(Scheme):
    """Gives each of N frames the features of their mean."""

    def __init__(self, N: int = 16) -> None:
        super().__init__()
        self.span, self.ceiling = N, float(N)

    @property
    @override
    def sampling(self) -> Sampling:
        return Sampling(example_frames=self.span, pretrains=True)

    @override
    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return mean_of(frames * scale + shift)[:, 0]

    @override
    def spread(self, features: Tensor, first: nn.Module) -> Tensor:
        return first(features).repeat_interleave(self.span, 0)
