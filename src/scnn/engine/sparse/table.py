"""Feature maps that store a row for each place that was computed, and behave as the whole maps would."""

from typing import Any, TypeGuard

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from scnn.network.tracing import ATTRIBUTES

QUERIES = {*ATTRIBUTES, "size", "dim"}
# Functions that treat each place alike and by itself, as their names read without underscores at either end.
POINTWISE = {"relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish", "sigmoid", "tanh", "clamp", "hardtanh"}
POINTWISE |= {"hardswish", "hardsigmoid", "add", "iadd", "sub", "mul", "imul", "div", "to", "float"}


class Table(Tensor):
    """Maps [images, C, H, W], of which `row_index` [images, H, W] names each place's row in `rows` [R, C, 1, 1].

    Pointwise functions run on the rows. Any other function gets the whole maps, and from then on the table is
    those maps, since that function may change them in place.
    """

    rows: Tensor
    row_index: Tensor
    whole: Tensor | None

    @classmethod
    def of(cls, rows: Tensor, row_index: Tensor) -> "Table":
        """Make a table. The tensor itself has only the maps' shape and dtype, and no values."""
        images, height, width = row_index.shape
        table = torch.empty_strided((images, rows.shape[1], height, width), (0, 0, 0, 0), dtype=rows.dtype)
        table = table.as_subclass(cls)
        table.rows, table.row_index, table.whole = rows, row_index, None
        return table

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        if name in QUERIES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        values: list[Any] = []
        fx.node.map_aggregate((args, kwargs), values.append)
        tensors = [value for value in values if isinstance(value, Tensor)]
        first = tensors[0]
        if not (has_rows(first) and _runs_on_rows(name, tensors, args, kwargs)):
            args, kwargs = fx.node.map_aggregate((args, kwargs), materialise)
            return function(*args, **kwargs)
        args, kwargs = fx.node.map_aggregate((args, kwargs), lambda value: getattr(value, "rows", value))
        rows = _pointwise_convolution(*args) if name == "conv2d" else function(*args, **kwargs)
        return first if rows is first.rows else Table.of(rows, first.row_index)


def has_rows(value: Any) -> TypeGuard[Table]:
    """Tell whether a value is a table whose rows still hold its maps."""
    return isinstance(value, Table) and value.whole is None


def materialise(value: Any) -> Any:
    """Turn a table into whole maps for good, and return them as a tensor. Any other value is returned as it is."""
    if not isinstance(value, Table):
        return value
    if value.whole is None:
        rows = value.rows.flatten(1).index_select(0, value.row_index.flatten())
        value.whole = rows.unflatten(0, value.row_index.shape).movedim(-1, 1)
    return value.whole


def copy_last_maps(maps: Tensor, into: Tensor) -> None:
    """Fill a contiguous tensor with as many of the last images' maps as it holds. A table's are written only once."""
    images = len(into)
    if not has_rows(maps):
        into.copy_(materialise(maps)[-images:])
        return
    by_channel = maps.rows.flatten(1).T.to(into.dtype, memory_format=torch.contiguous_format)
    rows = maps.row_index[-images:].flatten(1).long()[:, None].expand(-1, len(by_channel), -1)
    torch.gather(by_channel.expand(images, -1, -1), 2, rows, out=into.flatten(2))


def without_backgrounds(maps: Tensor, snippets: int) -> Tensor:
    """Drop the first image of each snippet, which is its background. A table stays a table."""

    def frames_of(images: Tensor) -> Tensor:
        return images.unflatten(0, (snippets, -1))[:, 1:].flatten(0, 1)

    return Table.of(maps.rows, frames_of(maps.row_index)) if has_rows(maps) else frames_of(materialise(maps))


def name_of(function: Any) -> str:
    """Name a torch function. An attribute such as `shape` arrives as the `__get__` method of its descriptor."""
    named = function.__self__ if function.__name__ == "__get__" else function
    return named.__name__.strip("_")


def _runs_on_rows(name: str, tensors: list[Any], args: Any, kwargs: dict[str, Any]) -> bool:
    first, *others = tensors

    def has_same_rows(tensor: Any) -> bool:
        return has_rows(tensor) and tensor.row_index is first.row_index

    def is_same_everywhere(tensor: Tensor) -> bool:
        return not isinstance(tensor, Table) and (tensor.numel() == 1 or tensor.shape[-3:] == (tensor.numel(), 1, 1))

    if name == "conv2d" and len(args) == 7:  # as nn.Conv2d calls it
        _, weight, _, stride, padding, _, groups = args
        return weight.shape[2:] == stride == (1, 1) and padding == (0, 0) and groups == 1
    if name == "batch_norm":
        return kwargs.get("training") is False
    if name == "cat":
        return kwargs.get("dim", args[-1]) == 1 and all(map(has_same_rows, others))
    return name in POINTWISE and all(has_same_rows(tensor) or is_same_everywhere(tensor) for tensor in others)


def _pointwise_convolution(rows: Tensor, weight: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
    """The library would prepare a convolution anew for each count of rows, and a product needs no preparing."""
    return F.linear(rows.flatten(1), weight.flatten(1), bias)[:, :, None, None]
