"""A convolution with its ending as one layer, for forms and, optimised alike, for ordinary frames."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.engine import direct
from scnn.engine.endings import NO_POOLING, Ending, Rectifier, Values, int8_pooling
from scnn.engine.int8 import Int8Convolution
from scnn.engine.library import Convolution
from scnn.engine.operations import Packed, channels_last
from scnn.schemes.base import Planes

Way = Callable[[Values, Values | None], Values]  # from the input and the residual


def _library_then_kernel(layer: nn.Conv2d, ending: Ending) -> Way:
    dtype, end = ending.kernels.dtype, Rectifier(ending)
    # A variance spans too wide a range for 8 bits, so the noise never has levels.
    of_noise = Convolution(layer, layer.weight.square(), None, dtype) if ending.kernels.moments else None

    def around(planes: Tensor, given: Values) -> Values:
        return Values(planes, None if of_noise is None else of_noise(given.noise), given.sources)

    if ending.takes is None:
        plain = Convolution(layer, layer.weight, None, dtype)
        return lambda given, residual: end(around(plain(given.planes), given), residual)
    own = Int8Convolution(layer)
    return lambda given, residual: end(around(own.of_levels(given.planes), given), residual, own.of_ones(given.planes))


def _library_alone(layer: nn.Conv2d, ending: Ending, may_overwrite: bool) -> Way | None:
    """For ordinary frames, where the library can do the ending too."""
    if ending.kernels.m or ending.activation not in ("linear", "relu"):
        return None
    takes, adds, gives, relu = ending.takes, ending.adds, ending.gives, ending.activation == "relu"
    if not (takes or adds or gives) and ending.window == NO_POOLING:
        plain = Convolution(layer, layer.weight, ending.bias, ending.kernels.dtype)
        return lambda given, residual: Values(plain.activated(given.planes, residual and residual.planes, relu))
    if takes is None or gives is None or (ending.has_residual and not (adds and may_overwrite)):
        return None
    own, pool = Int8Convolution(layer), int8_pooling(ending)

    def in_levels(given: Values, residual: Values | None) -> Values:
        onto = None if residual is None or adds is None else (residual.planes, adds)
        return Values(pool(own.to_levels(given.planes, takes, ending.bias, relu, gives, onto)))

    return in_levels


class Block(nn.Module):
    """`may_overwrite` says that nothing needs the residual afterwards, and `in_library` that the library may end it."""

    takes_forms = True

    def __init__(self, layer: nn.Conv2d, ending: Ending, may_overwrite: bool, in_library: bool) -> None:
        super().__init__()
        way: Way | None = direct.Direct(layer, ending) if direct.suits(layer, ending) else None
        if way is None and in_library:
            way = _library_alone(layer, ending, may_overwrite)
        self.way, self.dtype = way or _library_then_kernel(layer, ending), ending.kernels.dtype

    def forward(self, given: Planes, residual: Planes | None = None) -> Planes:
        planes, noise, sources = self.way(self._values(given), None if residual is None else self._values(residual))
        return planes if sources is None else Packed(planes, noise, sources)

    def _values(self, given: Planes) -> Values:
        """As the kernels read them, whatever layer they come from."""
        own = Packed.of(given) if isinstance(given, Canonical) else None
        planes: Any = given if own is None else own.planes
        planes = channels_last(planes if planes.dtype in (self.dtype, torch.uint8) else planes.to(self.dtype))
        return Values(planes) if own is None else Values(planes, own.noise_var, own.sources)
