"""Frames as channels: one pass sees a snippet's mean and how k of its frames differ from it, and answers for all k."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from scnn.errors import UserError, require_range
from scnn.schemes.base import Multiplications, Scheme
from scnn.schemes.change import GAIN, joined, mean_of, widen_first_convolution
from scnn.schemes.encoder import KernelEncoding
from scnn.schemes.sampling import Sampling
from scnn.schemes.snippet import LONGEST_SNIPPET


class Stack(Scheme):
    """The mean is that of N frames, a multiple of k. Differences are grey, since every channel costs."""

    input = "change"

    def __init__(self, k: int = 4, N: int = 16, input: str = "change") -> None:
        super().__init__()
        require_range("scnn.N", N, 1, LONGEST_SNIPPET)
        if not isinstance(k, int) or k < 1 or N % k:
            raise UserError(f"scheme.k must divide scnn.N={N}, and {k} does not")
        if input != "change":
            raise UserError("scheme=stack is made of differences from the mean, so it needs input=change")
        self.k, self.span = k, N

    @property
    @override
    def sampling(self) -> Sampling:
        return Sampling(example_frames=self.k, background_frames=self.span)

    @property
    @override
    def kernel_encoding(self) -> KernelEncoding:  # type: ignore[override]
        return KernelEncoding(change_gain=GAIN, stacked_frames=self.k)

    @override
    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        widen_first_convolution(backbone, self.k)
        self.each = nn.Conv2d(shape[0], self.k * shape[0], 1)  # a map for each frame of the stack
        return shape

    @override
    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor, background: Tensor | None = None) -> Tensor:
        frames = frames * scale + shift
        mean = mean_of(frames) if background is None else background * scale + shift
        red, green, blue = (frames - mean).unbind(2)
        grey = GAIN / 3 * (red + green + blue)
        missing = -frames.shape[1] % self.k  # where a clip ends inside a stack, those frames show no change
        stacks = nn.functional.pad(grey, (0, 0, 0, 0, 0, missing)).unflatten(1, (-1, self.k))
        return joined(mean.expand(-1, stacks.shape[1], -1, -1, -1), stacks).flatten(0, 1)

    @override
    def spread(self, features: Tensor, first: nn.Module) -> Tensor:
        maps = self.each(features.to(self.each.weight.dtype)).relu()
        by_frame = maps.movedim(1, -1).unflatten(-1, (self.k, -1)).movedim(3, 1)  # [stacks, k, H, W, C]
        return first(by_frame.flatten(0, 1).movedim(-1, 1))

    @override
    def ceiling_for(self, count: Callable[[], Multiplications]) -> float:
        """The per-frame network has three channels of change, and this one has k."""
        multiplications = count()
        return self.k * (1 + (3 - self.k) * multiplications.per_input_channel / multiplications.total)

    @override
    def shortened(self, span: int) -> dict[str, Any]:
        return {"N": max(self.k, span - span % self.k)}

    @override
    def describe(self) -> dict[str, Any]:
        return super().describe() | {"k": self.k}
