"""What the nodes of a graph hold for frames of one size, found without computing on pixels."""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.func import functional_call
from torch.utils._pytree import tree_any_only, tree_map_only
from typing_extensions import override

BATCHES = (2, 1009)  # what is the same for so few frames and so many is taken not to depend on their number


class Unknown:
    """Stands for a value that the size of the frames does not settle."""


class _WithoutPixels(fx.Interpreter):
    """Runs nodes on meta tensors, which have a shape and no values. The network's state stays as it is."""

    def __init__(self, root: nn.Module, graph: fx.Graph, frames: Tensor) -> None:
        super().__init__(root, garbage_collect_values=False, graph=graph)
        self.frames = frames

    def value_of(self, node: fx.Node) -> Any:
        if node not in self.env:  # the graph may have grown since the last question
            for pending in [each for each in self.graph.nodes if each not in self.env]:
                self.env[pending] = self.run_node(pending)
        return self.env[node]

    @override
    def run_node(self, node: fx.Node) -> Any:
        if any(self.env[given] is Unknown for given in node.all_input_nodes):
            return Unknown
        try:
            with torch.no_grad():
                return super().run_node(node)
        except Exception:  # it needs the pixels' values
            return Unknown

    @override
    def placeholder(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        return self.frames

    @override
    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return value.detach().clone() if isinstance(value, Tensor) else value  # a later node may step a counter

    @override
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return super().call_function(target, *_on_one_device(args, kwargs))

    @override
    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        return super().call_method(target, *_on_one_device(args, kwargs))

    @override
    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        layer = self.fetch_attr(target)
        state = dict(layer.named_parameters()) | dict(layer.named_buffers())
        return functional_call(layer, *_as_meta((state, args, kwargs)))


def _as_meta(values: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to("meta"), values)


def _on_one_device(*values: Any) -> Any:
    return _as_meta(values) if tree_any_only(Tensor, lambda tensor: tensor.is_meta, values) else values


class Shapes:
    """Answers questions about a graph's nodes, for any number of frames that have the size of the example's."""

    def __init__(self, root: nn.Module, graph: fx.Graph, example: Tensor) -> None:
        batches = (example.new_empty(count, *example.shape[1:], device="meta") for count in BATCHES)
        self.runs = [_WithoutPixels(root, graph, frames) for frames in batches]

    def values(self, node: fx.Node) -> list[Any]:
        """Return the node's value for each of `BATCHES`. A tensor that depends on the pixels is a meta tensor."""
        return [run.value_of(node) for run in self.runs]

    def of_one_frame(self, node: fx.Node) -> torch.Size | None:
        """Return the shape of one frame's share, if the node is a tensor whose first dimension counts the frames."""
        values = self.values(node)
        if not all(isinstance(value, Tensor) for value in values):
            return None
        shape = values[0].shape[1:]
        return shape if [value.shape for value in values] == [(count, *shape) for count in BATCHES] else None
