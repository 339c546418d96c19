"""Max-pooling under the moments rule."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from scnn.canonical.form import Canonical, widen
from scnn.canonical.moments import fold, fold_backward, parts_of

# Padding is a constant so low that it loses every contest outright.
PADDING_MEAN = -1e30

Pair = tuple[int, int]


class Window(NamedTuple):
    """The geometry of a max-pooling layer."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool

    @classmethod
    def of(
        cls, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> "Window":
        """Make it from the arguments of `F.max_pool2d`."""
        return cls(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), _pair(dilation), ceil_mode)

    def output_size(self, size: Sequence[int]) -> Pair:
        """Return the height and width that pooling leaves of a map."""
        counts = []
        for length, kernel, stride, padding, dilation in zip(size, *self[:4], strict=True):
            room = length + 2 * padding - dilation * (kernel - 1) - 1
            count = (room + (stride - 1) * self.ceil_mode) // stride + 1
            counts.append(count - ((count - 1) * stride >= length + padding))
        return counts[0], counts[1]

    def pad(self, planes: Tensor, value: float) -> Tensor:
        """Pad planes [..., C, H, W] with a constant, so that every window lies inside."""
        rows, columns = self.padding
        extra_rows, extra_columns = (stride * self.ceil_mode for stride in self.stride)
        sides = (columns, columns + extra_columns, rows, rows + extra_rows)
        if not any(sides):
            return planes
        padded = F.pad(planes.flatten(0, -4), sides, value=value)  # 4-D keeps channels last
        return padded.unflatten(0, planes.shape[:-3])

    def taps(self, padded: Sequence[Tensor], size: Sequence[int]) -> list[Any]:
        """Return views of what each place in the window reads, in row order."""
        axes = [
            [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(kernel)]
            for count, kernel, stride, dilation in zip(
                self.output_size(size), self.kernel, self.stride, self.dilation, strict=True
            )
        ]
        return [tuple(part[..., rows, columns] for part in padded) for rows, columns in product(*axes)]


def _pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _padded(window: Window, mean: Tensor, sens: Tensor, noise: Tensor) -> list[Tensor]:
    return [window.pad(widen(mean), PADDING_MEAN), window.pad(sens, 0), window.pad(noise, 0)]


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, window: Window, *parts: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*parts)
        ctx.window = window
        pooled = fold(window.taps(_padded(window, *parts), parts[0].shape[-2:]))
        return tuple(part.to(parts[0].dtype) for part in pooled)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        window, size = ctx.window, ctx.saved_tensors[0].shape[-2:]
        padded = _padded(window, *ctx.saved_tensors)
        totals = [torch.zeros_like(part) for part in padded]
        tap_grads = fold_backward(window.taps(padded, size), grads)
        for views, parts in zip(window.taps(totals, size), tap_grads, strict=True):
            for view, part in zip(views, parts, strict=True):
                view += part
        top, left = window.padding
        return None, *(total[..., top : top + size[0], left : left + size[1]] for total in totals)


def max_pool(form: Canonical, window: Window) -> Canonical:
    """Max-pool a form [B, C, H, W] by the moments rule."""
    mean, sens, noise = _MaxPool.apply(window, *parts_of(form))
    return Canonical(mean, sens, noise, form.sources)
