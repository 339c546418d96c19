"""One pass on the plain mean of N frames, whose answer serves them all. It is SCNN's rival on aligned windows."""

from torch import Tensor, nn

from scnn.schemes.base import Planes, Scheme
from scnn.schemes.change import mean_of


class Mean(Scheme):
    starts_per_frame = True

    def __init__(self, N: int = 16) -> None:
        super().__init__()
        self.span, self.ceiling = N, float(N)

    def encode(
        self, frames: Tensor, scale: Tensor, shift: Tensor, seed: int | None = None, background: Tensor | None = None
    ) -> Planes:
        return mean_of(frames * scale + shift)[:, 0]

    def spread(self, features: Tensor, first: nn.Module) -> Tensor:
        return first(features).repeat_interleave(self.span, 0)
