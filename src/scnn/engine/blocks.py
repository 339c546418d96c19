"""A convolution with its epilogue as one layer, for forms and, optimised alike, for ordinary frames."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.engine import direct
from scnn.engine.epilogues import NO_POOLING, Epilogue, EpilogueKernel, Values, int8_pooling
from scnn.engine.int8 import Int8Convolution
from scnn.engine.library import Convolution
from scnn.engine.operations import Kernels, Packed, channels_last
from scnn.schemes.encoder import Planes

Implementation = Callable[[Values, Values | None], Values]  # takes the input and the residual


def _library_then_kernel(layer: nn.Conv2d, epilogue: Epilogue) -> Implementation:
    dtype, finish = epilogue.kernels.dtype, EpilogueKernel(epilogue)
    # A variance spans too wide a range for 8 bits, so the noise is never quantised.
    convolve_noise = Convolution(layer, layer.weight.square(), None, dtype) if epilogue.kernels.moments else None

    def with_noise(planes: Tensor, given: Values) -> Values:
        return Values(planes, None if convolve_noise is None else convolve_noise(given.noise), given.sources)

    if epilogue.input_int8 is None:
        convolve = Convolution(layer, layer.weight, None, dtype)
        return lambda given, residual: finish(with_noise(convolve(given.planes), given), residual)
    int8 = Int8Convolution(layer)

    def quantised(given: Values, residual: Values | None) -> Values:
        return finish(with_noise(int8.of_levels(given.planes), given), residual, int8.of_ones(given.planes))

    return quantised


def _library_alone(layer: nn.Conv2d, epilogue: Epilogue, may_overwrite: bool) -> Implementation | None:
    """Return the library's convolution with the epilogue inside, which it has for some layers on ordinary frames."""
    if epilogue.kernels.m or epilogue.activation not in ("linear", "relu"):
        return None
    input_int8, residual_int8, output_int8 = epilogue.input_int8, epilogue.residual_int8, epilogue.output_int8
    relu = epilogue.activation == "relu"
    if not (input_int8 or residual_int8 or output_int8) and epilogue.window == NO_POOLING:
        plain = Convolution(layer, layer.weight, epilogue.bias, epilogue.kernels.dtype)
        return lambda given, residual: Values(plain.activated(given.planes, residual and residual.planes, relu))
    if input_int8 is None or output_int8 is None or (epilogue.has_residual and not (residual_int8 and may_overwrite)):
        return None
    int8, pool = Int8Convolution(layer), int8_pooling(epilogue)

    def quantised(given: Values, residual: Values | None) -> Values:
        onto = None if residual is None or residual_int8 is None else (residual.planes, residual_int8)
        return Values(pool(int8.to_levels(given.planes, input_int8, epilogue.bias, relu, output_int8, onto)))

    return quantised


def fastest_implementation(
    layer: nn.Conv2d, epilogue: Epilogue, may_overwrite: bool, in_library: bool
) -> Implementation:
    """Choose how to run a convolution and its epilogue.

    `may_overwrite` says that nothing needs the residual afterwards, and `in_library` that the library may do it all.
    """
    if direct.suits(layer, epilogue):
        return direct.Direct(layer, epilogue)
    if in_library and (alone := _library_alone(layer, epilogue, may_overwrite)):
        return alone
    return _library_then_kernel(layer, epilogue)


class Block(nn.Module):
    """An implementation as a layer of a graph."""

    takes_forms = True

    def __init__(self, implementation: Implementation, kernels: Kernels) -> None:
        super().__init__()
        self.implementation, self.dtype, self.has_noise = implementation, kernels.dtype, kernels.moments

    def forward(self, given: Planes, residual: Planes | None = None) -> Planes:
        """Run the block on frames [B, C, H, W], or on their form."""
        added = None if residual is None else self._values(residual)
        planes, noise, sources = self.implementation(self._values(given), added)
        return planes if sources is None else Packed(planes, noise, sources)

    def _values(self, given: Planes) -> Values:
        """Lay values out as the kernels read them, whatever layer they come from."""
        if isinstance(given, Canonical):
            form = Packed.of(given)
            noise = self._laid_out(form.noise_or_zeros().to(self.dtype)) if self.has_noise else None
            return Values(self._laid_out(form.planes), noise, form.sources)
        return Values(self._laid_out(given))

    def _laid_out(self, images: Tensor) -> Tensor:
        return channels_last(images if images.dtype in (self.dtype, torch.uint8) else images.to(self.dtype))
