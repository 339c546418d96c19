"""Outputs of the shared layers that are written out only if the model reads their values.

Many backbones return a map for each stage to a model that reads only the last, and the first are by far the largest.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx

from scnn.engine.sparse.table import QUERIES, name_of


class Deferred(Tensor):
    """A tensor that knows its shape, dtype and device. Any other use from Python computes its values, once.

    Compiled code that bypasses Python finds NaN in it, which the check of the whole model then shows.
    """

    compute: Callable[[], Tensor]

    @classmethod
    def of(cls, like: Tensor, count: int, compute: Callable[[], Tensor]) -> "Deferred":
        """Stand in for `count` tensors such as the one in `like`."""
        deferred = torch.tensor(torch.nan).to(like).expand(count, *like.shape[1:]).as_subclass(cls)
        deferred.compute = cache(compute)
        return deferred

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if name_of(function) in QUERIES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        args, kwargs = fx.node.map_aggregate((args, kwargs or {}), computed)
        return function(*args, **kwargs)


def computed(value: Any) -> Any:
    """Return a deferred tensor's values as an ordinary tensor, and any other value as it is."""
    return value.compute() if isinstance(value, Deferred) else value
