"""Our own convolution, for the layers whose time would go to moving planes and not to multiplying them."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.canonical.pooling import Window
from scnn.engine.epilogues import NO_POOLING, Epilogue, Values
from scnn.engine.hardware import has_wide_vnni, vector_lanes
from scnn.engine.int8 import Int8Weights
from scnn.engine.operations import Kernels
from scnn.engine.windows import is_square, window_of

# All the weights are read for each row of a strip, so they must stay in the cache unless a form makes that row long.
MOST_WEIGHT_BYTES = 600_000
STRIP_BYTES = 600_000
STRIP_ROWS = 512  # pixels times planes
LEAST_STRIP_COLUMNS = 8
CACHE_LINE_BYTES = 64
# From a kernel's three rows to the six of kernels/winograd_cpu.h, in 24ths.
WINOGRAD = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


def is_depthwise(layer: nn.Conv2d) -> bool:
    """Tell whether each of a convolution's channels reads only itself."""
    return 1 < layer.groups == layer.in_channels == layer.out_channels


def _takes_winograd(layer: nn.Conv2d, epilogue: Epilogue) -> bool:
    """Tell whether Winograd's convolution fits. Its sums cancel, which only float32 can afford."""
    shape = (layer.kernel_size, layer.stride, layer.groups, layer.in_channels % 8) == ((3, 3), (1, 1), 1, 0)
    return shape and epilogue.input_dtype == torch.float32 and epilogue.window in (NO_POOLING, Window.of(2))


def has_int8(kernels: Kernels) -> bool:
    """Tell whether our convolution takes int8 here. It has one type for all planes, and the noise is never int8."""
    return has_wide_vnni() and not kernels.moments


def suits(layer: nn.Conv2d, epilogue: Epilogue) -> bool:
    """Tell whether our convolution can run this layer, and is faster at it than the library's."""
    kernels = epilogue.kernels
    if kernels.device.type != "cpu" or layer.dilation != (1, 1) or not is_square(layer):
        return False
    if epilogue.input_int8 and not has_int8(kernels):
        return False
    if is_depthwise(layer):
        return layer.in_channels % 8 == 0
    fits = layer.weight.numel() * epilogue.input_dtype.itemsize <= MOST_WEIGHT_BYTES
    pays = fits or (kernels.m > 0 and (epilogue.input_int8 is not None or _takes_winograd(layer, epilogue)))
    return pays and layer.groups == 1 and (layer.in_channels < 16 or layer.in_channels % 8 == 0)


class Direct:
    """Runs a convolution and its epilogue by kernels/convolve_cpu.h, with the weights in that kernel's order."""

    def __init__(self, layer: nn.Conv2d, epilogue: Epilogue) -> None:
        self.epilogue, self.kernels = epilogue, epilogue.kernels
        self.window = window = window_of(layer)
        inputs, outputs = layer.in_channels, layer.out_channels
        whole_lines = inputs % 8 != 0
        piece = window.side * inputs if whole_lines else piece_for(inputs, epilogue.input_dtype)
        constants = core_constants(outputs, epilogue.constants["LANES"] if is_depthwise(layer) else piece)
        constants |= {**window.constants, "WHOLE_LINES": whole_lines}
        tile = len(WINOGRAD) - 2 if _takes_winograd(layer, epilogue) else 1
        constants |= {"DEPTHWISE": is_depthwise(layer), "TILE": tile}
        self.kernel = self.kernels.kernel("convolve_cpu", **constants, **epilogue.constants)

        self.tensors = weight_tensors(layer, epilogue, partial(_arranged, constants=constants))
        self.columns = self._strip_columns(inputs, outputs, tile)

    def _strip_columns(self, inputs: int, outputs: int, tile: int) -> int:
        """Choose the width of the strips that threads take, so that a strip's inputs and sums stay in the cache."""
        input_lines = self.window.side + tile - 1
        input_bytes = input_lines * self.window.stride * inputs * self.epilogue.input_dtype.itemsize
        lines_of_sums = len(WINOGRAD) if tile > 1 else self.epilogue.window.kernel[0]
        sum_bytes = lines_of_sums * outputs * torch.float32.itemsize
        rows = min(STRIP_ROWS, STRIP_BYTES // (input_bytes + sum_bytes))
        return max(LEAST_STRIP_COLUMNS, rows // (1 + self.kernels.m))

    def __call__(self, given: Values, residual: Values | None) -> Values:
        """Convolve, and add the residual if the epilogue has one."""
        count, inputs, *sides = given.planes.shape
        height, width = self.window.output_size(sides)
        epilogue, channels = self.epilogue, len(self.epilogue.bias)
        size = epilogue.window.output_size((height, width))
        output = epilogue.empty_output(given, size)
        sizes = (height, width, channels, *size, *sides, inputs)
        arguments = epilogue.arguments(sizes, given, residual, output, **self.tensors)
        self.kernel(arguments, count // (1 + self.kernels.m), math.ceil(width / self.columns))
        return output


def weight_tensors(layer: nn.Conv2d, epilogue: Epilogue, arranged: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
    """Return the kernel's arguments that come from a convolution's weights. `arranged` puts weights in its order."""
    if epilogue.input_int8 is not None:
        int8 = Int8Weights.of(layer.weight)
        return {"weights": arranged(int8.levels), "dequantisation": int8.dequantisation(epilogue.input_int8)}
    dtype = torch.float32 if is_depthwise(layer) else epilogue.input_dtype
    tensors = {"weights": arranged(layer.weight.to(dtype))}
    if epilogue.kernels.moments:
        tensors["noise_weights"] = arranged(layer.weight.square().to(dtype))
    return tensors


def _arranged(weight: Tensor, constants: dict[str, int]) -> Tensor:
    if constants["DEPTHWISE"]:
        return by_tap(weight)
    if constants["TILE"] > 1:
        products = torch.einsum("rd,oida->roia", torch.tensor(WINOGRAD) / 24, weight)
        return torch.cat([in_reading_order(row, constants) for row in products])
    if constants["WHOLE_LINES"]:
        weight = weight.permute(0, 3, 1, 2).flatten(1, 2)  # [outputs, across * inputs, down]
    return in_reading_order(weight, constants)


def by_tap(weight: Tensor) -> Tensor:
    """Reorder a depthwise convolution's weights as [taps, channels]."""
    return weight.flatten(1).T.contiguous()


def piece_for(inputs: int, dtype: torch.dtype) -> int:
    """Count the adjacent input channels that the multiplying core takes at once: at most a line of the cache."""
    return math.gcd(inputs, CACHE_LINE_BYTES // dtype.itemsize)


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
