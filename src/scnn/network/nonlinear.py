"""Non-linear layers: the few that the moments rule knows, and any at all by projection."""

from typing import Any

from torch import Tensor, fx, nn

from scnn.canonical import moments
from scnn.canonical.form import Canonical
from scnn.canonical.pooling import Window, max_pool
from scnn.canonical.projection import project
from scnn.errors import UserError
from scnn.network.linear import Operation

RELU = ("ReLU", "relu")
MAX_POOL = ("MaxPool2d", "max_pool2d")


def pooling_window(operation: Any, *args: Any, return_indices: bool = False, **kwargs: Any) -> Window:
    """Read the window from a max-pooling layer, or from the arguments of the function."""
    if return_indices or getattr(operation, "return_indices", False):
        raise UserError("a statistical max has no indices to return")
    if isinstance(operation, nn.MaxPool2d):
        pool = operation
        return Window.of(pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
    return Window.of(*args, **kwargs)


def _relu(_: Operation, form: Canonical, inplace: bool = False) -> Canonical:
    return moments.relu(form)


def _max_pool(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    return max_pool(form, pooling_window(operation, *args, **kwargs))


def _maximum(_: Operation, a: Any, other: Any) -> Canonical:
    return moments.maximum(a, other) if isinstance(a, Canonical) else moments.maximum(other, a)


MOMENTS: dict[str, Operation] = {
    "ReLU": _relu,
    "relu": _relu,
    "MaxPool2d": _max_pool,
    "max_pool2d": _max_pool,
    "maximum": _maximum,
}


def frame_by_frame(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    """Unmix every form among the arguments, run the ordinary operation, and project what it returns."""
    sources: list[Tensor] = []

    def unmix(value: Any) -> Any:
        if not isinstance(value, Canonical):
            return value
        sources.append(value.require_sources())
        return value.unmix().flatten(0, 1)

    def project_back(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        snippets = sources[0].shape[:2]
        if value.dim() == 0 or len(value) != snippets.numel():
            raise UserError("it changes the batch dimension, which holds separate frames")
        return project(value.unflatten(0, snippets).to(value.dtype if value.is_floating_point() else dtype), sources[0])

    args, kwargs = fx.node.map_aggregate((args, kwargs), unmix)
    dtype = sources[0].dtype
    return fx.node.map_aggregate(operation(*args, **kwargs), project_back)


def pool_rectified(operation: Operation, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
    """ReLU and max-pooling in one unmixing. They commute, and pooling first leaves less to rectify."""
    return frame_by_frame(lambda frames: operation(frames, *args, **kwargs).relu(), form)
