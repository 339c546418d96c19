"""Values and weights in 8 bits, and oneDNN's convolution of them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.engine.hardware import has_vnni
from scnn.engine.operations import channels_last

LEAST_RANGE = 1e-6


class Range(NamedTuple):
    """What calibration saw of one feature map. It holds for any m, since no sensitivity exceeds the deviation."""

    low: float
    high: float
    deviation: float  # the largest of any one value over adjacent frames


class Quantisation(NamedTuple):
    """A value is (level - zero) * step, for levels from 0 to 255."""

    step: float
    zero: int
    sensitivity_step: float
    sensitivity_zero: int = 128

    @classmethod
    def of(cls, seen: Range) -> "Quantisation":
        """Choose the steps and the zero that cover a range.

        >>> Quantisation.of(Range(low=-1.0, high=254.0, deviation=63.5))
        Quantisation(step=1.0, zero=1, sensitivity_step=0.5, sensitivity_zero=128)
        """
        low = min(seen.low, 0.0)
        step = max(max(seen.high, 0.0) - low, LEAST_RANGE) / 255
        # Calibration may have seen nothing move.
        return cls(step, round(-low / step), max(seen.deviation / 127, step / 4))


class Int8Weights(NamedTuple):
    """A convolution's weights in int8, with a step for each output channel."""

    levels: Tensor
    steps: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "Int8Weights":
        """Round weights [outputs, inputs, H, W]."""
        top = 127 if has_vnni() else 63  # two products of 255 and 63 still fit in 16 bits
        steps = weight.abs().amax((1, 2, 3)).clamp_min(LEAST_RANGE) / top
        return cls((weight / steps.view(-1, 1, 1, 1)).round().to(torch.int8).contiguous(), steps)

    def dequantisation(self, given_as: Quantisation) -> Tensor:
        """Return the steps and the offsets [2, 2, outputs] that turn sums of levels into values.

        The first pair is the mean's and the second the sensitivities'. Padding must hold the level of zero.
        """
        steps = torch.tensor([[given_as.step], [given_as.sensitivity_step]]) * self.steps
        zeros = torch.tensor([[given_as.zero], [given_as.sensitivity_zero]])
        return torch.stack([steps, -steps * zeros * self.levels.sum((1, 2, 3))], dim=1)


class Int8Convolution:
    """oneDNN's convolution with int8 weights."""

    def __init__(self, layer: nn.Conv2d) -> None:
        self.weight, self.steps = Int8Weights.of(layer.weight)
        self.zeros = torch.zeros(len(self.steps), dtype=torch.long)
        self.geometry: tuple[Any, ...] = (layer.stride, layer.padding, layer.dilation, layer.groups)
        self.blocked: dict[tuple[torch.Size, int], Tensor] = {}
        self.outputs_for_ones: dict[torch.Size, Tensor] = {}

    def _weights(self, images: Tensor, zero: int) -> tuple[Tensor, ...]:
        if (key := (images.shape[1:], zero)) not in self.blocked:
            pack = torch.ops.onednn.qconv_prepack
            self.blocked[key] = pack(self.weight, self.steps, 1.0, zero, *self.geometry, images.shape)
        return self.blocked[key], self.steps, self.zeros

    def of_levels(self, images: Tensor) -> Tensor:
        """Convolve uint8 levels as they are, into float32. Each plane's step and zero are left to the caller."""
        output: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], None)
        return torch.ops.onednn.qconv_pointwise(
            images, 1.0, 0, *self._weights(images, 0), None, *self.geometry, *output
        )

    def of_ones(self, images: Tensor) -> Tensor:
        """Return what one level of zero adds to `of_levels`. It is less at the edges, where the padding has none."""
        if (shape := images.shape[1:]) not in self.outputs_for_ones:
            summed = self.weight.sum(1, keepdim=True) * self.steps.view(-1, 1, 1, 1)
            self.outputs_for_ones[shape] = channels_last(
                F.conv2d(torch.ones(1, 1, *shape[1:]), summed, None, *self.geometry[:3])
            )
        return self.outputs_for_ones[shape]

    def to_levels(
        self,
        images: Tensor,
        given_as: Quantisation,
        bias: Tensor,
        relu: bool,
        wanted_as: Quantisation,
        onto: tuple[Tensor, Quantisation] | None,
    ) -> Tensor:
        """Convolve ordinary frames, with the epilogue inside the library. The result overwrites the residual `onto`."""
        given, weights = (images, given_as.step, given_as.zero), self._weights(images, given_as.zero)
        common, activation = (bias, *self.geometry, wanted_as.step, wanted_as.zero, None), "relu" if relu else "none"
        if onto is None:
            return torch.ops.onednn.qconv_pointwise(*given, *weights, *common, activation, [], None)
        summed: tuple[Any, ...] = (onto[1].step, onto[1].zero, "sum", None, activation, [], None)
        return torch.ops.onednn.qconv2d_pointwise.binary(*given, *weights, onto[0], *common, *summed)
