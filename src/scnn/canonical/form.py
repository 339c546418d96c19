"""The canonical form: a tensor whose every value is a small linear model of shared sources."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from scnn.errors import UserError


@dataclass(eq=False)
class Canonical:
    """Values `mean + sum_k sens[k] X_k + sqrt(noise_var) R`, with shared sources X and private noise R.

    >>> sources = torch.tensor([[[-1.0], [1.0]]])
    >>> Canonical(torch.tensor([5.0]), torch.tensor([[2.0]]), sources=sources).unmix()
    tensor([[3., 7.]])
    """

    mean: Tensor  # [B, ...]
    sens: Tensor  # [B, m, ...]
    noise_var: Tensor | None = None  # [B, ...]; None stands for no noise
    sources: Tensor | None = None  # [B, N, m]: each frame's realisation of X

    def __post_init__(self) -> None:
        shape = self.mean.shape
        if self.sens.dim() != len(shape) + 1 or self.sens.shape[:1] + self.sens.shape[2:] != shape:
            raise UserError(f"sens must be [B, m, ...] for a mean of {list(shape)}, not {list(self.sens.shape)}")
        if self.noise_var is not None and self.noise_var.shape != shape:
            raise UserError(f"noise_var must have the mean's shape {list(shape)}, not {list(self.noise_var.shape)}")
        if self.sources is not None and (self.sources.dim() != 3 or self.sources.shape[::2] != self.sens.shape[:2]):
            raise UserError(f"sources must be [{shape[0]}, N, {self.m}], not {list(self.sources.shape)}")

    @classmethod
    def constant(cls, values: Tensor) -> "Canonical":
        """Make the form of one-frame snippets, which has a mean and no sources."""
        return cls(values, values.unsqueeze(1)[:, :0], sources=values.new_zeros(len(values), 1, 0))

    @property
    def m(self) -> int:
        """The number of sources."""
        return self.sens.shape[1]

    def noise_or_zeros(self) -> Tensor:
        """Return the private noise's variance [B, ...], as zeros if the form has none."""
        return torch.zeros_like(self.mean) if self.noise_var is None else self.noise_var

    def variance(self) -> Tensor:
        """Return each value's whole variance [B, ...], from the sources and the noise."""
        return total(self.sens.square()) + self.noise_or_zeros()

    def map(
        self,
        on_mean: Callable[[Tensor], Tensor],
        on_sens: Callable[[Tensor], Tensor],
        on_noise: Callable[[Tensor], Tensor],
    ) -> "Canonical":
        """Apply an affine map, given as itself, its linear part, and that part with squared coefficients."""
        mean = on_mean(self.mean)
        if len(mean) != len(self.mean):
            raise UserError("it changes the batch dimension, which holds separate snippets")
        shape = (len(mean), self.m, *mean.shape[1:])
        sens = on_sens(self.sens.flatten(0, 1)).reshape(shape) if self.m else mean.new_zeros(shape)
        return Canonical(mean, sens, None if self.noise_var is None else on_noise(self.noise_var), self.sources)

    def affine(self, scale: Tensor | float, shift: Tensor | float = 0.0) -> "Canonical":
        """Return `scale * self + shift`, for constants that broadcast against the mean."""
        mean = self.mean * scale + shift
        if isinstance(scale, Tensor):
            mean = mean.to(self.mean.dtype)
            scale = scale.to(self.sens.dtype)
        per_snippet = isinstance(scale, Tensor) and scale.dim() == mean.dim()
        sens = self.sens * (scale.unsqueeze(1) if isinstance(scale, Tensor) and per_snippet else scale)
        noise = None if self.noise_var is None else (self.noise_var * scale**2).expand_as(mean)
        return Canonical(mean, sens.expand(-1, -1, *mean.shape[1:]), noise, self.sources)

    def __add__(self, other: "Canonical | Tensor | float") -> "Canonical":
        if not isinstance(other, Canonical):
            return self.affine(1.0, other)
        if other is self:  # the one case in which private noise is known to be shared
            return self.affine(2.0)
        noiseless = self.noise_var is None and other.noise_var is None
        noise = None if noiseless else self.noise_or_zeros() + other.noise_or_zeros()
        return Canonical(self.mean + other.mean, self.sens + other.sens, noise, self.sources)

    def require_sources(self) -> Tensor:
        """Return the sources [B, N, m], or explain that the form has none."""
        if self.sources is None:
            raise UserError("this form has no sources to unmix with: pass sources=[B, N, m], or use scnn.extract")
        return self.sources

    def unmix(self) -> Tensor:
        """Plug in each frame's sources and drop the noise: [B, N, ...]."""
        mean = self.mean.unsqueeze(1)
        return mean + mix(self.require_sources(), self.sens) if self.m else mean.clone()


def mix(matrix: Tensor, stack: Tensor) -> Tensor:
    """Multiply [B, K, ...] by [B, J, K] along K. Channels-last images stay so, without a copy."""
    channels_last = stack.dim() == 5 and stack.stride(2) == 1
    ordered = stack.movedim(2, -1) if channels_last else stack
    flat = ordered.reshape(*ordered.shape[:2], ordered.shape[2:].numel())
    mixed = torch.bmm(matrix.to(stack.dtype), flat).reshape(*matrix.shape[:2], *ordered.shape[2:])
    return mixed.movedim(-1, 2) if channels_last else mixed


def total(stack: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Sum [B, K, ...] over K. A plain sum would lose channels-last order, and slow all that follows."""
    if stack.dim() == 5 and stack.stride(2) == 1:
        return stack.movedim(2, -1).sum(1, dtype=dtype).movedim(-1, 1)
    return stack.sum(1, dtype=dtype)


def widen(values: Tensor) -> Tensor:
    """Return the same values in at least float32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
