"""A convolution with its epilogue as one layer that takes and gives tables."""

from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.engine import direct
from scnn.engine.epilogues import NO_POOLING, UNQUANTISED, Epilogue
from scnn.engine.operations import colours_in_turn
from scnn.engine.sparse.arguments import pack
from scnn.engine.sparse.layout import Layout
from scnn.engine.sparse.motion import Motion
from scnn.engine.sparse.table import Table, has_rows
from scnn.engine.windows import Size, SquareWindow, is_square, window_of

MOST_ROWS = 8  # that are multiplied at once. Each needs a register for its address
WIDEST_STEM = 7


def suits(layer: nn.Conv2d) -> bool:
    """Tell whether `Convolution` can run this layer."""
    has_kernel = layer.groups == 1 or direct.is_depthwise(layer)
    return is_square(layer) and has_kernel and layer.in_channels % 2 == 0


def suits_stem(layer: nn.Conv2d) -> bool:
    """Tell whether `Stem` can run this layer."""
    window = window_of(layer)
    return is_square(layer) and window.side <= WIDEST_STEM and window.dilation == layer.groups == 1


def _core_constants(layer: nn.Conv2d, piece: int) -> dict[str, int]:
    constants = direct.core_constants(layer.out_channels, piece)
    return constants | {"ROWS": min(constants["ROWS"], MOST_ROWS)}


def _empty_table(layout: Layout, size: Size, epilogue: Epilogue) -> Table:
    row_index, places = layout.rows(size)
    return Table.of(torch.empty(len(places), len(epilogue.bias), 1, 1, dtype=epilogue.dtype), row_index)


def _quantisations(epilogue: Epilogue) -> tuple[float, ...]:
    residual, output = epilogue.residual_int8 or UNQUANTISED, epilogue.output_int8 or UNQUANTISED
    return residual.step, residual.zero, output.step, output.zero


class _WindowKernel:
    """A kernel that reads each output row's neighbours under a window."""

    def __init__(self, name: str, window: SquareWindow, epilogue: Epilogue, inputs: int, **constants: int) -> None:
        self.window, self.epilogue, self.quantisations = window, epilogue, _quantisations(epilogue)
        self.kernel = epilogue.kernels.kernel(name, TAPS=window.side**2, **constants, **epilogue.constants)
        self.zeros = torch.full((inputs,), (epilogue.input_int8 or UNQUANTISED).zero, dtype=epilogue.input_dtype)

    def __call__(self, maps: Tensor, layout: Layout, size: Size, **tensors: Tensor | None) -> Table:
        rows, neighbours = layout.reading(maps, self.window, size)
        rows, bias = rows.to(self.zeros.dtype).contiguous(), self.epilogue.bias
        output = _empty_table(layout, size, self.epilogue)
        sizes = {"rows": neighbours.shape[1], "channels": bias.numel(), "input_channels": self.zeros.numel()}
        tensors |= {"input": rows, "neighbours": neighbours, "zeros": self.zeros, "bias": bias}
        self.kernel(pack(output=output.rows, quantisations=self.quantisations, **tensors, **sizes), 0, 0)
        return output


class Convolution(nn.Module):
    """A convolution of a table or of whole maps, with its bias, residual and activation."""

    def __init__(self, layer: nn.Conv2d, epilogue: Epilogue) -> None:
        super().__init__()
        window, dtype, inputs = window_of(layer), epilogue.input_dtype, layer.in_channels
        self.window, self.epilogue = window, epilogue
        if direct.is_depthwise(layer):
            self.name, self.constants = "sparse_window_cpu", {"DEPTHWISE": 1}
            self.tensors = direct.weight_tensors(layer, epilogue, direct.by_tap)
        else:
            piece = direct.piece_for(inputs, dtype)
            self.name, self.constants = "sparse_convolve_cpu", _core_constants(layer, piece)
            self.tensors = direct.weight_tensors(layer, epilogue, partial(direct.in_reading_order, core=self.constants))
        self.fused = _WindowKernel(self.name, window, epilogue, inputs, **self.constants)

    @cached_property
    def with_bias_alone(self) -> _WindowKernel:
        """The kernel without the residual and the activation."""
        epilogue = replace(self.epilogue, has_residual=False, activation="linear")
        return _WindowKernel(self.name, self.window, epilogue, self.fused.zeros.numel(), **self.constants)

    def forward(self, maps: Tensor, layout: Layout, residual: Table | None = None) -> Tensor:
        """Compute the rows of the output."""
        size = self.window.output_size(maps.shape[2:])
        if residual is None:
            return self.fused(maps, layout, size, **self.tensors)
        if has_rows(residual):
            added = residual.rows.to(torch.uint8 if self.epilogue.residual_int8 else layout.kernels.dtype).contiguous()
            return self.fused(maps, layout, size, **self.tensors, residual=added)
        # Whole maps may differ from the background everywhere, and so may their sum.
        summed = self.with_bias_alone(maps, layout, size, **self.tensors) + residual
        return summed if self.epilogue.activation == "linear" else getattr(F, self.epilogue.activation)(summed)


class Stem(nn.Module):
    """The first convolution, which takes frames and normalises them as `scale * pixels + shift`."""

    def __init__(
        self,
        layer: nn.Conv2d,
        epilogue: Epilogue,
        scale: Tensor,
        shift: Tensor,
        change_gain: int,
        pixel_type: torch.dtype,
    ) -> None:
        super().__init__()
        window = window_of(layer)
        self.window, self.epilogue, constants = window, epilogue, _core_constants(layer, piece=3 * window.side)
        by_colour = layer.weight.to(epilogue.kernels.dtype).unflatten(1, (-1, 3))
        # A line of the window becomes one tap: [outputs, across * colours, frame or change, down].
        by_line = by_colour.permute(0, 4, 2, 1, 3).flatten(1, 2)
        self.tensors = {"weights": direct.in_reading_order(by_line, constants), "bias": epilogue.bias}
        self.tensors |= {"scale": colours_in_turn(scale), "shift": colours_in_turn(shift)}
        constants |= window.constants | epilogue.constants | {"FLOAT_PIXELS": pixel_type.is_floating_point}
        self.kernel = epilogue.kernels.kernel("sparse_stem_cpu", GAIN=change_gain, **constants)

    def forward(self, motion: Motion, layout: Layout) -> Table:
        """Compute the rows of the output."""
        snippets, span, height, width, _ = motion.frames.shape
        size = self.window.output_size((height, width))
        output, places = _empty_table(layout, size, self.epilogue), layout.rows(size).places
        pixels = {"frames": motion.frames, "median": motion.median, "total": motion.total}
        arguments = pack(**pixels, **self.tensors, places=places, output=output.rows)
        arguments.quantisations = _quantisations(self.epilogue)
        arguments.span, arguments.rows, arguments.channels = span, len(places), len(self.epilogue.bias)
        (arguments.input_height, arguments.input_width), (arguments.height, arguments.width) = (height, width), size
        self.kernel(arguments, snippets, 0)
        return output


class Pooled(nn.Module):
    """A block, and then the max-pooling of its epilogue. A window reads rows from several stretches of the table."""

    def __init__(self, block: nn.Module, epilogue: Epilogue) -> None:
        super().__init__()
        self.block, self.window = block, epilogue.window
        square = SquareWindow(self.window.kernel[0], self.window.stride[0], self.window.padding[0])
        on_output = replace(epilogue, input_int8=epilogue.output_int8)
        self.pool = _WindowKernel("sparse_window_cpu", square, on_output, len(epilogue.bias), DEPTHWISE=0)

    def forward(self, given: Tensor | Motion, layout: Layout, *residual: Tensor) -> Table:
        """Compute the rows of the pooled output."""
        maps = self.block(given, layout, *residual)
        height, width = self.window.output_size(maps.shape[2:])
        return self.pool(maps, layout, (height, width))


def with_pooling(block: nn.Module, epilogue: Epilogue) -> nn.Module:
    """Add the epilogue's pooling to a block, if it has one."""
    return block if epilogue.window == NO_POOLING else Pooled(block, epilogue)
