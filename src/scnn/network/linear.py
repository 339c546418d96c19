"""Layers that are affine in their input. They are exact, and the same under both rules.

Each function takes the ordinary operation and its arguments, with forms in place of tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.canonical.form import Canonical
from scnn.errors import UserError

Operation = Callable[..., Any]


def convolution_layer(layer: nn.Conv2d, form: Canonical) -> Canonical:
    """Convolve a form. Its mean and sensitivities go as one batch, since that saves a pass over the weights."""
    if layer._forward_pre_hooks or layer._forward_hooks:  # as weight norm has, to compute its weights
        return form.map(
            layer,
            lambda sens: layer._conv_forward(sens, layer.weight, None),
            lambda noise: layer._conv_forward(noise, layer.weight.square(), None),
        )
    weight, snippets = layer.weight, len(form.mean)
    planes = layer._conv_forward(torch.cat([form.mean, form.sens.flatten(0, 1)]) if form.m else form.mean, weight, None)
    mean, sens = planes.split([snippets, snippets * form.m])
    if layer.bias is not None:
        mean = mean + layer.bias.to(mean.dtype).view(-1, *[1] * (mean.dim() - 2))
    noise = None if form.noise_var is None else layer._conv_forward(form.noise_var, weight * weight, None)
    return Canonical(mean, sens.unflatten(0, (snippets, form.m)), noise, form.sources)


def transposed_layer(layer: nn.ConvTranspose2d, form: Canonical) -> Canonical:
    """Apply a transposed convolution to a form."""
    geometry = (layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation)
    return weighted(F.conv_transpose2d, form, layer.weight, layer.bias, *geometry)


def linear_layer(layer: nn.Linear, form: Canonical) -> Canonical:
    """Apply a linear layer to a form."""
    return form.map(
        layer, lambda sens: F.linear(sens, layer.weight), lambda noise: F.linear(noise, layer.weight.square())
    )


def weighted(
    operation: Operation, form: Canonical, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Canonical:
    """Apply a function of an input, a weight and a bias. The bias moves the mean alone."""
    return form.map(
        lambda mean: operation(mean, weight, bias, *args, **kwargs),
        lambda sens: operation(sens, weight, None, *args, **kwargs),
        lambda noise: operation(noise, weight.square(), None, *args, **kwargs),
    )


def rearrange(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """Apply an operation that only moves or copies values."""

    def move(planes: Tensor) -> Tensor:
        return operation(planes, *args, **kwargs)

    return form.map(move, move, move)


def reshape(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """Reshape a form. The arguments may spell out the batch size, so only the mean's shape follows from them."""
    shape = operation(torch.empty(form.mean.shape, device="meta"), *args, **kwargs).shape
    return form.map(
        lambda mean: mean.reshape(shape), lambda sens: sens.reshape(-1, *shape[1:]), lambda noise: noise.reshape(shape)
    )


def split(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> tuple[Canonical, ...]:
    """Cut a form into pieces."""

    def piece(planes: Tensor, index: int) -> Tensor:
        return operation(planes, *args, **kwargs)[index]

    return tuple(rearrange(piece, form, index) for index in range(len(operation(form.mean, *args, **kwargs))))


def select(operation: Operation, value: Canonical | Sequence[Any], index: Any) -> Any:
    """Index a form, or a tuple of them."""
    return rearrange(operation, value, index) if isinstance(value, Canonical) else value[index]


def resample(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """Apply average pooling or interpolation, which weigh rows and columns separately."""

    def apply(planes: Tensor) -> Tensor:
        return operation(planes, *args, **kwargs)

    def on_noise(noise: Tensor) -> Tensor:
        # The weights are read off the operation's answers to single rows and columns.
        height, width = noise.shape[-2:]
        rows = torch.eye(height, dtype=noise.dtype, device=noise.device)[None, :, :, None]
        columns = torch.eye(width, dtype=noise.dtype, device=noise.device)[None, :, None, :]
        down = apply(rows.expand(-1, -1, -1, width))[0, :, :, 0]
        across = apply(columns.expand(-1, -1, height, -1))[0, :, 0, :]
        return down.square().T @ noise @ across.square() / down[:, 0].sum().square()

    return form.map(apply, apply, on_noise)


def average(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """Take a mean over some dimensions. The noises are independent, so their variance shrinks."""

    def apply(planes: Tensor) -> Tensor:
        return operation(planes, *args, **kwargs)

    def on_noise(noise: Tensor) -> Tensor:
        averaged = apply(noise)
        return averaged * (averaged.numel() / noise.numel())

    return form.map(apply, apply, on_noise)


def padding(
    _: Operation, form: Canonical, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Canonical:
    """Pad a form. A constant moves the mean alone."""
    if not math.isfinite(value or 0):
        raise UserError("it pads with an infinite value; let the pooling layer do the padding")
    return form.map(
        lambda mean: F.pad(mean, pad, mode, value),
        lambda sens: F.pad(sens, pad, mode),
        lambda noise: F.pad(noise, pad, mode),
    )


def dropout(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """Apply dropout, with one mask for the whole snippet."""
    return form.affine(operation(torch.ones_like(form.mean), *args, **kwargs))


def add(_: Operation, a: Any, other: Any, alpha: float = 1) -> Canonical:
    """Return `a + alpha * other`, of which at least one is a form."""
    other = other if alpha == 1 else multiply(_, other, alpha)
    return a + other if isinstance(a, Canonical) else other + a


def subtract(_: Operation, a: Any, other: Any, alpha: float = 1) -> Canonical:
    """Return `a - alpha * other`, of which at least one is a form."""
    return a.affine(1.0 - alpha) if a is other else add(_, a, other, -alpha)


def multiply(_: Operation, a: Any, other: Any) -> Any:
    """Multiply a form by a constant, in either order."""
    if isinstance(a, Canonical):
        return a.affine(other)
    return other.affine(a) if isinstance(other, Canonical) else a * other


def divide(_: Operation, form: Canonical, other: Tensor | float) -> Canonical:
    """Divide a form by a constant."""
    return form.affine(1 / other)


def negate(_: Operation, form: Canonical) -> Canonical:
    """Change a form's sign."""
    return form.affine(-1.0)


def concatenate(_: Operation, tensors: Sequence[Canonical | Tensor], dim: int = 0, axis: int = 0) -> Canonical:
    """Join forms, and tensors that do not depend on the frames."""
    model = next(item for item in tensors if isinstance(item, Canonical))
    dim = (dim or axis) % model.mean.dim()
    if dim == 0:
        raise UserError("it joins along the batch dimension, which holds separate snippets")
    forms = [
        item if isinstance(item, Canonical) else Canonical(item, item.new_zeros(len(item), model.m, *item.shape[1:]))
        for item in tensors
    ]
    noisy = any(form.noise_var is not None for form in forms)
    return Canonical(
        torch.cat([form.mean for form in forms], dim),
        torch.cat([form.sens.flatten(0, 1) for form in forms], dim).unflatten(0, model.sens.shape[:2]),
        torch.cat([form.noise_or_zeros() for form in forms], dim) if noisy else None,
        model.sources,
    )


def _named(names: str, rule: Operation) -> dict[str, Operation]:
    return dict.fromkeys(names.split(), rule)


# These take a form first, and constants after it.
UNARY: dict[str, Operation] = {
    **_named("Conv1d Conv2d Conv3d", convolution_layer),
    **_named("ConvTranspose2d", transposed_layer),
    **_named("Linear", linear_layer),
    **_named("conv1d conv2d conv3d conv_transpose2d linear", weighted),
    **_named("Flatten flatten Unflatten unflatten view reshape squeeze unsqueeze", reshape),
    **_named("permute transpose contiguous clone flip detach", rearrange),
    **_named("PixelShuffle pixel_shuffle PixelUnshuffle pixel_unshuffle ChannelShuffle ZeroPad2d", rearrange),
    **_named("ReflectionPad2d ReplicationPad2d", rearrange),
    **_named("chunk split", split),
    **_named("getitem", select),
    **_named("AvgPool2d avg_pool2d AdaptiveAvgPool2d adaptive_avg_pool2d", resample),
    **_named("Upsample UpsamplingNearest2d UpsamplingBilinear2d interpolate", resample),
    **_named("mean", average),
    **_named("pad", padding),
    **_named(
        "Dropout Dropout1d Dropout2d dropout dropout2d torchvision.ops.stochastic_depth.stochastic_depth", dropout
    ),
    **_named("truediv div", divide),
    **_named("neg", negate),
}
# These are affine in any number of forms.
SUMS: dict[str, Operation] = {"add": add, "sub": subtract, **_named("cat concat concatenate", concatenate)}
