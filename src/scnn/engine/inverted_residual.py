"""MobileNet's inverted residual block as one kernel, so that its wide feature maps stay in the cache."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from scnn.engine import direct
from scnn.engine.epilogues import NO_POOLING, Epilogue, Values
from scnn.engine.hardware import vector_lanes
from scnn.engine.windows import window_of

MOST_HIDDEN_CHANNELS = 400  # wider blocks have small maps, and their strips would be too narrow
STRIP_BYTES = 800_000


def _is_pointwise(layer: nn.Conv2d) -> bool:
    return (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1, 1), (1, 1), (0, 0), 1)


def suits(layers: Sequence[nn.Conv2d], epilogues: Sequence[Epilogue]) -> bool:
    """Tell whether the kernel can run three convolutions, of which each reads the one before."""
    (expansion, depthwise, projection), (first, second, last) = layers, epilogues
    if not (_is_pointwise(expansion) and direct.is_depthwise(depthwise) and _is_pointwise(projection)):
        return False
    if first.activation != second.activation or last.activation != "linear":
        return False
    if first.kernels.moments or first.has_residual or second.has_residual or not direct.suits(depthwise, second):
        return False
    if any(epilogue.window != NO_POOLING or epilogue.input_int8 or epilogue.output_int8 for epilogue in epilogues):
        return False
    hidden, lanes = depthwise.in_channels, vector_lanes()
    fills_registers = expansion.in_channels % 8 == 0 and hidden % lanes == 0 and projection.out_channels >= lanes
    return fills_registers and hidden <= MOST_HIDDEN_CHANNELS


class InvertedResidual:
    """Runs such convolutions and their epilogues by kernels/inverted_residual_cpu.h. Any residual is the input."""

    def __init__(self, layers: Sequence[nn.Conv2d], epilogues: Sequence[Epilogue]) -> None:
        (expansion, depthwise, projection), (first, _, self.last) = layers, epilogues
        inputs, hidden, outputs = expansion.in_channels, depthwise.in_channels, projection.out_channels
        self.kernels, self.window = first.kernels, window_of(depthwise)
        first_core, last_core = direct.core_constants(hidden, inputs), direct.core_constants(outputs, hidden)
        constants = first.constants | first_core | {"RESIDUAL": self.last.has_residual, "HIDDEN": hidden}
        constants |= {"OUTPUTS": outputs, "LAST_VECTORS": last_core["VECTORS"], **self.window.constants}
        self.kernel = self.kernels.kernel("inverted_residual_cpu", **constants)

        weights = (
            direct.in_reading_order(expansion.weight.to(self.kernels.dtype), first_core),
            direct.by_tap(depthwise.weight.float()),
            direct.in_reading_order(projection.weight.to(self.kernels.dtype), last_core),
        )
        self.weights = torch.cat([part.flatten().view(torch.uint8) for part in weights])
        self.biases = torch.cat([epilogue.bias for epilogue in epilogues])
        column_bytes = 4 * hidden * (1 + self.kernels.m) * (self.window.side * self.window.stride + 1)
        self.columns = max(7, STRIP_BYTES // column_bytes)

    def __call__(self, given: Values, _: Values | None) -> Values:
        """Run the block."""
        count, inputs, *sides = given.planes.shape
        size = self.window.output_size(sides)
        output = self.last.empty_output(given, size)
        sizes = (*size, len(self.last.bias), *size, *sides, inputs)
        arguments = self.last.arguments(sizes, given, given, output, weights=self.weights)
        arguments.shift = self.biases.data_ptr()
        self.kernel(arguments, count // (1 + self.kernels.m), math.ceil(size[1] / self.columns))
        return output
