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
from scnn.engine.int8 import Quantisation
from scnn.engine.operations import Kernels

ACTIVATIONS = ("linear", "relu", "relu6", "silu", "hardswish")
NO_POOLING = Window.of(1)
UNQUANTISED = Quantisation(1, 0, 1, 0)


class Values(NamedTuple):
    """A form's channels-last planes, or ordinary frames."""

    planes: Tensor
    noise: Tensor | None = None
    sources: Tensor | None = None


@dataclass(frozen=True)
class Epilogue:
    """Bias, residual, activation and pooling. An input, residual or output is int8 if it has a quantisation."""

    kernels: Kernels
    bias: Tensor
    has_residual: bool
    activation: str
    window: Window
    input_int8: Quantisation | None = None
    residual_int8: Quantisation | None = None
    output_int8: Quantisation | None = None

    @cached_property
    def constants(self) -> dict[str, int]:
        """The macros that specialise a kernel for it."""
        return {
            "LANES": self.kernels.lanes(len(self.bias)),
            "RESIDUAL": self.has_residual,
            "ACTIVATION": ACTIVATIONS.index(self.activation),
            "WINDOW": self.window.kernel[0],
            "STRIDE": self.window.stride[0],
            "PADDING": self.window.padding[0],
            "INT8_INPUT": self.input_int8 is not None,
            "INT8_RESIDUAL": self.residual_int8 is not None,
            "INT8_OUTPUT": self.output_int8 is not None,
        }

    @cached_property
    def _quantisations(self) -> tuple[float, ...]:
        maps = (self.input_int8, self.residual_int8, self.output_int8)
        return tuple(value for quantisation in maps for value in quantisation or UNQUANTISED)

    @property
    def input_dtype(self) -> torch.dtype:
        """The dtype of its convolution's input."""
        return self.kernels.dtype if self.input_int8 is None else torch.uint8

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of its output."""
        return self.kernels.dtype if self.output_int8 is None else torch.uint8

    def empty_output(self, given: Values, size: tuple[int, ...]) -> Values:
        """Allocate its output, of this height and width, for as many images as are given."""
        shape = (len(self.bias), *size)
        planes = self.kernels.images(len(given.planes), *shape, dtype=self.dtype)
        noise = self.kernels.images(len(planes) // (1 + self.kernels.m), *shape) if self.kernels.moments else None
        return Values(planes, noise, given.sources)

    def arguments(
        self, sizes: tuple[int, ...], given: Values, residual: Values | None, output: Values, **more: Tensor | None
    ) -> native.Arguments:
        """Pack the arguments of a kernel that ends in this epilogue."""
        return native.pack(
            *sizes,
            quantisations=self._quantisations,
            input=given.planes,
            noise=given.noise,
            sources=given.sources,
            residual=None if residual is None else residual.planes,
            residual_noise=None if residual is None else residual.noise,
            shift=self.bias,
            output=output.planes,
            output_noise=output.noise,
            **more,
        )


class EpilogueKernel:
    """Runs an epilogue on a library convolution's output, by kernels/rectify.h."""

    def __init__(self, epilogue: Epilogue) -> None:
        self.epilogue, self.kernels = epilogue, epilogue.kernels
        self.kernel = epilogue.kernels.kernel("rectify", **epilogue.constants)

    def __call__(self, convolved: Values, residual: Values | None, of_ones: Tensor | None = None) -> Values:
        """Work in place where possible. `of_ones` is an int8 convolution's output for an image of ones."""
        epilogue, output = self.epilogue, convolved
        count, channels, height, width = convolved.planes.shape
        snippets, size = count // (1 + self.kernels.m), epilogue.window.output_size((height, width))
        if epilogue.window != NO_POOLING or convolved.planes.dtype != epilogue.dtype:
            output = epilogue.empty_output(convolved, size)
        arguments = epilogue.arguments((height, width, channels, *size), convolved, residual, output, scale=of_ones)
        self.kernel(arguments, snippets, size[0] * size[1] * channels // epilogue.constants["LANES"])
        return output


def int8_pooling(epilogue: Epilogue) -> Callable[[Tensor], Tensor]:
    """Return the pooling for int8 frames, where the library has done the rest of the epilogue."""
    if epilogue.window == NO_POOLING:
        return lambda images: images
    kernel = epilogue.kernels.kernel(
        "pool_cpu", RUN=math.gcd(len(epilogue.bias), 4 * vector_lanes()), **epilogue.constants
    )

    def pool(images: Tensor) -> Tensor:
        count, channels, *sides = images.shape
        size = epilogue.window.output_size(sides)
        output = epilogue.kernels.images(count, channels, *size, dtype=torch.uint8)
        kernel(native.pack(*sides, channels, *size, input=images, output=output), count, size[0])
        return output

    return pool
