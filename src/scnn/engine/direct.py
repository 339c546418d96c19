"""Our own convolution, for the layers whose time would go to moving planes and not to multiplying them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.canonical.pooling import Window
from scnn.engine.epilogues import NO_POOLING, Epilogue, Values
from scnn.engine.hardware import vector_lanes

# All the weights are read for each row of a strip, so they must stay in the cache unless a form makes that row long.
MOST_WEIGHT_BYTES = 600_000
STRIP_BYTES = 600_000
STRIP_ROWS = 512  # pixels times planes
# From a kernel's three rows to the six of kernels/winograd_cpu.h, in 24ths.
WINOGRAD = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


def is_depthwise(layer: nn.Conv2d) -> bool:
    """Tell whether each of a convolution's channels reads only itself."""
    return 1 < layer.groups == layer.in_channels == layer.out_channels


def _takes_winograd(layer: nn.Conv2d, epilogue: Epilogue) -> bool:
    """Tell whether Winograd's convolution fits. Its sums cancel, which bfloat16 cannot afford."""
    shape = (layer.kernel_size, layer.stride, layer.groups, layer.in_channels % 8) == ((3, 3), (1, 1), 1, 0)
    return shape and epilogue.kernels.dtype == torch.float32 and epilogue.window in (NO_POOLING, Window.of(2))


def suits(layer: nn.Conv2d, epilogue: Epilogue) -> bool:
    """Tell whether our convolution can run this layer, and is faster at it than the library's."""
    kernels, pairs = epilogue.kernels, (layer.kernel_size, layer.stride, layer.padding)
    if kernels.device.type != "cpu" or kernels.moments or epilogue.input_int8 or layer.dilation != (1, 1):
        return False
    if any(pair[0] != pair[1] for pair in pairs):
        return False
    if is_depthwise(layer):
        return layer.in_channels % 8 == 0
    fits = layer.weight.numel() * kernels.dtype.itemsize <= MOST_WEIGHT_BYTES
    pays = fits or (kernels.m > 0 and _takes_winograd(layer, epilogue))
    return pays and layer.groups == 1 and (layer.in_channels < 16 or layer.in_channels % 8 == 0)


class Direct:
    """Runs a convolution and its epilogue by kernels/convolve_cpu.h, with the weights in that kernel's order."""

    def __init__(self, layer: nn.Conv2d, epilogue: Epilogue) -> None:
        self.epilogue, self.kernels = epilogue, epilogue.kernels
        self.side, self.step, self.margin = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        inputs, outputs, size = layer.in_channels, layer.out_channels, self.kernels.dtype.itemsize
        piece, tile, sums = inputs if inputs < 16 else math.gcd(inputs, 64 // size), 1, epilogue.window.kernel[0]
        constants = core_constants(outputs, epilogue.constants["LANES"] if is_depthwise(layer) else piece)
        if is_depthwise(layer):
            self.weights = layer.weight.flatten(1).T.contiguous()
        elif _takes_winograd(layer, epilogue):
            products = torch.einsum("rd,oida->roia", torch.tensor(WINOGRAD) / 24, layer.weight)
            self.weights = torch.cat([in_reading_order(row, constants) for row in products])
            tile, sums = len(WINOGRAD) - 2, len(WINOGRAD)
        else:
            self.weights = in_reading_order(layer.weight.to(self.kernels.dtype), constants)
        constants |= {"KERNEL": self.side, "STEP": self.step, "MARGIN": self.margin}
        constants |= {"DEPTHWISE": is_depthwise(layer), "TILE": tile}
        self.kernel = self.kernels.kernel("convolve_cpu", **constants, **epilogue.constants)
        held = (self.side + tile - 1) * self.step * inputs * size + 4 * sums * outputs
        self.columns = max(8, min(STRIP_ROWS, STRIP_BYTES // held) // (1 + self.kernels.m))

    def __call__(self, given: Values, residual: Values | None) -> Values:
        """Convolve, and add the residual if the epilogue has one."""
        count, inputs, *sides = given.planes.shape
        height, width = ((side + 2 * self.margin - self.side) // self.step + 1 for side in sides)
        epilogue, channels = self.epilogue, len(self.epilogue.bias)
        size = epilogue.window.output_size((height, width))
        output = Values(self.kernels.images(count, channels, *size, dtype=epilogue.dtype), None, given.sources)
        sizes = (height, width, channels, *size, *sides, inputs)
        arguments = epilogue.arguments(sizes, given, residual, output, weights=self.weights)
        self.kernel(arguments, count // (1 + self.kernels.m), math.ceil(width / self.columns))
        return output


def core_constants(outputs: int, piece: int) -> dict[str, int]:
    """Shape kernels/multiply_cpu.h for so many output channels, and for taps of `piece` adjacent values."""
    width = vector_lanes()
    # AVX-512 has 32 registers, of which 24 hold sums. Others have half as many.
    vectors = next(count for count in (4, 3, 2, 1) if count <= width // 4 and -(-outputs // width) % count == 0)
    return {"WIDTH": width, "VECTORS": vectors, "ROWS": 3 * width // 2 // vectors, "PIECE": piece}


def in_reading_order(weight: Tensor, core: dict[str, int]) -> Tensor:
    """Reorder weights as [blocks, pieces, taps, words, block, values of a word], padded with zeros."""
    piece, block, packed = core["PIECE"], core["VECTORS"] * core["WIDTH"], 4 // weight.dtype.itemsize
    taps = weight.flatten(2).unflatten(1, (-1, piece))
    taps = F.pad(taps, (0, 0, 0, -piece % packed, 0, 0, 0, -len(weight) % block))
    ordered = taps.unflatten(2, (-1, packed)).unflatten(0, (-1, block)).permute(0, 2, 5, 3, 1, 4)
    return ordered.clone(memory_format=torch.contiguous_format)
