"""The two normalisations of a form. Both use an ordinary batch norm layer's parameters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from scnn.canonical.form import Canonical, total, widen


@dataclass
class NormSettings:
    """The arguments of `F.batch_norm`, after its input."""

    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    @classmethod
    def for_call_of(cls, layer: nn.BatchNorm2d) -> "NormSettings":
        """Count one call of the layer, as its own forward pass would."""
        momentum = layer.momentum or 0.0
        if layer.training and layer.num_batches_tracked is not None:
            layer.num_batches_tracked.add_(1)
            if layer.momentum is None:
                momentum = 1 / int(layer.num_batches_tracked)
        training = layer.training or layer.running_mean is None
        return cls(layer.running_mean, layer.running_var, layer.weight, layer.bias, training, momentum, layer.eps)

    def scale_and_shift(self, centre: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the map of each channel that the norm is, for these statistics."""
        scale = torch.rsqrt(variance + self.eps)
        if self.weight is not None:
            scale = scale * self.weight
        return scale, -centre * scale if self.bias is None else self.bias - centre * scale


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        summed = values.clone()
        distributed.all_reduce(summed)
        return summed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverProcesses.apply(grad)


class _SumOfSquares(torch.autograd.Function):
    """Over the sources. Autograd's own backward pass would cross the planes three times."""

    @staticmethod
    def forward(ctx: Any, sens: Tensor) -> Tensor:
        ctx.save_for_backward(sens)
        return total(sens * sens, torch.promote_types(sens.dtype, torch.float32))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (sens,) = ctx.saved_tensors
        return sens * (2 * grad).to(sens.dtype).unsqueeze(1)


def _per_channel(values: Tensor, form: Canonical) -> Tensor:
    return values.view(-1, *[1] * (form.mean.dim() - 2))


def batch_norm(form: Canonical, settings: NormSettings, synchronised: bool) -> Canonical:
    """Batch norm of the frames that the form stands for."""
    centre, variance = settings.running_mean, settings.running_var
    if settings.training or centre is None or variance is None:
        centre, variance = _update_statistics(form, settings, synchronised)
    scale, shift = settings.scale_and_shift(centre, variance)
    return form.affine(_per_channel(scale, form), _per_channel(shift, form))


def _update_statistics(form: Canonical, settings: NormSettings, synchronised: bool) -> tuple[Tensor, Tensor]:
    mean, axes = widen(form.mean), [0, *range(2, form.mean.dim())]
    processes = distributed.get_world_size() if synchronised else 1

    def average(values: Tensor) -> Tensor:
        local = values.mean(axes)
        return _SumOverProcesses.apply(local) / processes if synchronised else local

    centre = average(mean)
    spread = _SumOfSquares.apply(form.sens) + form.noise_or_zeros()
    variance = average((mean - _per_channel(centre, form)).square() + spread)
    if settings.running_mean is not None and settings.running_var is not None:
        span = 1 if form.sources is None else form.sources.shape[1]
        count = processes * span * mean.numel() // mean.shape[1]
        unbiased = variance.detach() * count / max(count - 1, 1)
        settings.running_mean.lerp_(centre.detach().to(settings.running_mean.dtype), settings.momentum)
        settings.running_var.lerp_(unbiased.to(settings.running_var.dtype), settings.momentum)
    return centre, variance


def paper_norm(form: Canonical, settings: NormSettings) -> Canonical:
    """Eq. 14: standardise each value's m sensitivities among themselves. The mean and the noise pass unchanged."""
    if not form.m:
        return form
    sens = widen(form.sens)
    centred = sens - sens.mean(1, keepdim=True)
    sens = centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + settings.eps)
    if settings.weight is not None and settings.bias is not None:
        sens = sens * _per_channel(settings.weight, form) + _per_channel(settings.bias, form)
    return Canonical(form.mean, sens.to(form.sens.dtype), form.noise_var, form.sources)
