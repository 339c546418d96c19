"""What follows a convolution in a fused block, and the kernel that does it after a library's convolution."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from scnn.canonical.pooling import Window
from scnn.engine import native
from scnn.engine.hardware import vector_lanes
from scnn.engine.int8 import Levels
from scnn.engine.operations import Kernels

ACTIVATIONS = ("linear", "relu", "relu6", "silu", "hardswish")
NO_POOLING = Window.of(1)


class Values(NamedTuple):
    """A form's channels-last planes, or ordinary frames."""

    planes: Tensor
    noise: Tensor | None = None
    sources: Tensor | None = None


@dataclass(frozen=True)
class Ending:
    """Bias, residual, activation and pooling. Of the block's input, residual and output, those with levels are int8."""

    kernels: Kernels
    bias: Tensor
    has_residual: bool
    activation: str
    window: Window
    takes: Levels | None = None
    adds: Levels | None = None
    gives: Levels | None = None

    @cached_property
    def constants(self) -> dict[str, int]:
        return {
            "LANES": self.kernels.lanes(len(self.bias)),
            "RESIDUAL": self.has_residual,
            "ACTIVATION": ACTIVATIONS.index(self.activation),
            "WINDOW": self.window.kernel[0],
            "STRIDE": self.window.stride[0],
            "PADDING": self.window.padding[0],
            "INT8_INPUT": self.takes is not None,
            "INT8_RESIDUAL": self.adds is not None,
            "INT8_OUTPUT": self.gives is not None,
        }

    @cached_property
    def levels(self) -> tuple[float, ...]:
        return tuple(value for own in (self.takes, self.adds, self.gives) for value in own or (1, 0, 1, 0))

    @property
    def dtype(self) -> torch.dtype:
        return self.kernels.dtype if self.gives is None else torch.uint8


class Rectifier:
    """kernels/rectify.h."""

    def __init__(self, ending: Ending) -> None:
        self.ending, self.kernels = ending, ending.kernels
        self.kernel = ending.kernels.kernel("rectify", **ending.constants)

    def __call__(self, convolved: Values, residual: Values | None, of_ones: Tensor | None = None) -> Values:
        """It works in place where it can. `of_ones` is an int8 convolution's answer to an image of ones."""
        ending = self.ending
        planes, noise = output, output_noise = convolved[:2]
        count, channels, height, width = planes.shape
        snippets, size = count // (1 + self.kernels.m), ending.window.output_size((height, width))
        if ending.window != NO_POOLING or planes.dtype != ending.dtype:
            output = self.kernels.images(count, channels, *size, dtype=ending.dtype)
            output_noise = None if noise is None else self.kernels.images(snippets, channels, *size)
        arguments = native.pack(
            *(height, width, channels, *size),
            levels=ending.levels,
            input=planes,
            noise=noise,
            residual=None if residual is None else residual.planes,
            residual_noise=None if residual is None else residual.noise,
            scale=of_ones,
            shift=ending.bias,
            sources=convolved.sources,
            output=output,
            output_noise=output_noise,
        )
        self.kernel(arguments, snippets, size[0] * size[1] * channels // ending.constants["LANES"])
        return Values(output, output_noise, convolved.sources)


def int8_pooling(ending: Ending) -> Callable[[Tensor], Tensor]:
    """For ordinary frames that a library has ended but for that."""
    if ending.window == NO_POOLING:
        return lambda images: images
    kernel = ending.kernels.kernel("pool_cpu", RUN=math.gcd(len(ending.bias), 4 * vector_lanes()), **ending.constants)

    def pool(images: Tensor) -> Tensor:
        count, channels, *sides = images.shape
        size = ending.window.output_size(sides)
        output = ending.kernels.images(count, channels, *size, dtype=torch.uint8)
        kernel(native.pack(*sides, channels, *size, input=images, output=output), count, size[0])
        return output

    return pool
