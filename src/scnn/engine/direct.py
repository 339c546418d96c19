"""Our own convolution, for the layers whose time would go to moving planes and not to multiplying them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.canonical.pooling import Window
from scnn.engine import native
from scnn.engine.endings import NO_POOLING, Ending, Values
from scnn.engine.hardware import vector_lanes

# All the weights are read for each row of a strip, so they must stay in the cache unless a form makes that row long.
MOST_WEIGHT_BYTES = 600_000
STRIP_BYTES = 600_000
STRIP_ROWS = 512  # pixels times planes
# From a kernel's three rows to the six of kernels/winograd_cpu.h, in 24ths.
WINOGRAD = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


def _is_depthwise(layer: nn.Conv2d) -> bool:
    return 1 < layer.groups == layer.in_channels == layer.out_channels


def _takes_winograd(layer: nn.Conv2d, ending: Ending) -> bool:
    """Its sums cancel, which bfloat16 cannot afford."""
    shape = (layer.kernel_size, layer.stride, layer.groups, layer.in_channels % 8) == ((3, 3), (1, 1), 1, 0)
    return shape and ending.kernels.dtype == torch.float32 and ending.window in (NO_POOLING, Window.of(2))


def suits(layer: nn.Conv2d, ending: Ending) -> bool:
    kernels, pairs = ending.kernels, (layer.kernel_size, layer.stride, layer.padding)
    if kernels.device.type != "cpu" or kernels.moments or ending.takes or layer.dilation != (1, 1):
        return False
    if any(own[0] != own[1] for own in pairs):
        return False
    if _is_depthwise(layer):
        return layer.in_channels % 8 == 0
    fits = layer.weight.numel() * kernels.dtype.itemsize <= MOST_WEIGHT_BYTES
    pays = fits or (kernels.m > 0 and _takes_winograd(layer, ending))
    return pays and layer.groups == 1 and (layer.in_channels < 16 or layer.in_channels % 8 == 0)


class Direct:
    """kernels/convolve_cpu.h, with the weights in the order in which it reads them."""

    def __init__(self, layer: nn.Conv2d, ending: Ending) -> None:
        self.ending, self.kernels, width = ending, ending.kernels, vector_lanes()
        self.side, self.step, self.margin = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        inputs, outputs, size = layer.in_channels, layer.out_channels, self.kernels.dtype.itemsize
        # AVX-512 has 32 registers, of which 24 hold sums. Others have half as many.
        vectors = next(count for count in (4, 3, 2, 1) if count <= width // 4 and -(-outputs // width) % count == 0)
        piece, tile, sums = inputs if inputs < 16 else math.gcd(inputs, 64 // size), 1, ending.window.kernel[0]
        if _is_depthwise(layer):
            piece, self.weights = ending.constants["LANES"], layer.weight.flatten(1).T.contiguous()
        elif _takes_winograd(layer, ending):
            products = torch.einsum("rd,oida->roia", torch.tensor(WINOGRAD) / 24, layer.weight)
            self.weights = torch.cat([_in_reading_order(own, piece, vectors * width) for own in products])
            tile, sums = len(WINOGRAD) - 2, len(WINOGRAD)
        else:
            self.weights = _in_reading_order(layer.weight.to(self.kernels.dtype), piece, vectors * width)
        constants = {"KERNEL": self.side, "STEP": self.step, "MARGIN": self.margin, "DEPTHWISE": _is_depthwise(layer)}
        constants |= {
            "WIDTH": width,
            "VECTORS": vectors,
            "ROWS": 3 * width // 2 // vectors,
            "PIECE": piece,
            "TILE": tile,
        }
        self.kernel = self.kernels.kernel("convolve_cpu", **constants, **ending.constants)
        held = (self.side + tile - 1) * self.step * inputs * size + 4 * sums * outputs
        self.columns = max(8, min(STRIP_ROWS, STRIP_BYTES // held) // (1 + self.kernels.m))

    def __call__(self, given: Values, residual: Values | None) -> Values:
        count, inputs, *sides = given.planes.shape
        height, width = ((side + 2 * self.margin - self.side) // self.step + 1 for side in sides)
        ending, channels = self.ending, len(self.ending.bias)
        size = ending.window.output_size((height, width))
        output = self.kernels.images(count, channels, *size, dtype=ending.dtype)
        arguments = native.pack(
            *(height, width, channels, *size, *sides, inputs),
            levels=ending.levels,
            input=given.planes,
            residual=None if residual is None else residual.planes,
            weights=self.weights,
            shift=ending.bias,
            sources=given.sources,
            output=output,
        )
        self.kernel(arguments, count // (1 + self.kernels.m), -(-width // self.columns))
        return Values(output, None, given.sources)


def _in_reading_order(weight: Tensor, piece: int, block: int) -> Tensor:
    """[blocks, pieces, taps, words, block, values of a word], padded with zeros."""
    packed = 4 // weight.dtype.itemsize
    taps = weight.flatten(2).unflatten(1, (-1, piece))
    taps = F.pad(taps, (0, 0, 0, -piece % packed, 0, 0, 0, -len(weight) % block))
    ordered = taps.unflatten(2, (-1, packed)).unflatten(0, (-1, block)).permute(0, 2, 5, 3, 1, 4)
    return ordered.clone(memory_format=torch.contiguous_format)
