"""A backbone cut at one of its feature maps."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

from scnn.errors import UserError, first_line
from scnn.network.proxies import require_same_answer
from scnn.network.stopping import StoppedEarly, layer_outputs
from scnn.network.tracing import Untraceable, trace

Place = TypeVar("Place")


class _Replay(fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """When it is traced again, a function that has a user's rule must stay one call."""
        if args and isinstance(args[0], fx.Proxy):
            return args[0].tracer.create_proxy("call_function", target, args, kwargs)
        return target(*args, **kwargs)


class _MapShapes:
    """Finds the shape of each feature map in a network's graphs, by running them on the example."""

    def __init__(self, network: nn.Module, example: Tensor) -> None:
        self.network, self.example = network, example
        self.by_code: dict[str, dict[str, torch.Size]] = {}  # most networks have one graph for both modes

    def __call__(self, traced: fx.GraphModule) -> dict[fx.Node, torch.Size]:
        if traced.code not in self.by_code:
            self.by_code[traced.code] = self._run(traced)
        shapes = self.by_code[traced.code]
        return {node: shapes[node.name] for node in traced.graph.nodes if node.name in shapes}

    @torch.no_grad()
    def _run(self, traced: fx.GraphModule) -> dict[str, torch.Size]:
        state = {name: value.clone() for name, value in self.network.named_buffers()}
        interpreter = fx.Interpreter(traced, garbage_collect_values=False)
        interpreter.run(self.example)
        for name, value in self.network.named_buffers():
            value.copy_(state[name])
        tensors = {node: value for node, value in interpreter.env.items() if isinstance(value, Tensor)}
        return {
            node.name: value.shape
            for node, value in tensors.items()
            if node.op != "output" and value.dim() == 4 and len(value) == len(self.example)
        }


class FeatureMap(nn.Module):
    """A network cut short at one of its feature maps. Its layers keep their names."""

    def __init__(self, network: nn.Module, shape: torch.Size, map_shapes: _MapShapes) -> None:
        super().__init__()
        graphs = {mode: trace(network, training=mode, example=map_shapes.example) for mode in (False, True)}
        for traced in graphs.values():
            last = [node for node, seen in map_shapes(traced).items() if seen == shape][-1]
            *nodes, output = traced.graph.nodes
            output.args = (last,)
            for node in reversed(nodes[nodes.index(last) + 1 :]):
                traced.graph.erase_node(node)
            traced.graph.eliminate_dead_code(_has_effect)
            traced.delete_all_unused_submodules()
        self.network = graphs[True].network
        self._graphs = {mode: traced.graph for mode, traced in graphs.items()}
        # Constants that the network makes as it runs.
        for name, value in graphs[True].named_buffers(recurse=False):
            self.register_buffer(name, value, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Turn images [B, 3, H, W] into the feature map at the cut."""
        return _Replay(self, graph=self._graphs[self.training]).run(frames)


def _has_effect(node: fx.Node) -> bool:
    """Tell whether a node is needed though nothing reads it, as is the step of a norm layer's counter."""
    return node.op in ("placeholder", "output") or "add_" in node.name or node.target is require_same_answer


def feature_extractor(network: nn.Module, size: tuple[int, int], stride: int | None) -> tuple[nn.Module, torch.Size]:
    """Cut a network after its last feature map, or its last one at `stride`. Return it with that map's [C, H, W]."""
    example = torch.zeros(2, 3, *size)
    network.eval()
    try:
        with torch.no_grad():
            output = network(example)
    except Exception as error:
        raise UserError(f"the backbone cannot run on {size[1]}x{size[0]} frames: {first_line(error)}") from error
    is_map = isinstance(output, Tensor) and output.dim() == 4
    if is_map and (stride is None or round(size[0] / output.shape[2]) < stride):  # it has no coarser map
        return network, output.shape[1:]
    try:
        map_shapes = _MapShapes(network, example)
        maps = map_shapes(trace(network, training=False, example=example))
        shape = maps[_last_at(maps, size, stride)]
        return FeatureMap(network, shape, map_shapes), shape[1:]
    except Untraceable:
        outputs = layer_outputs(network, example)
        call = _last_at(outputs, size, stride)
        return StoppedEarly(network, call, example), outputs[call][1:]


def _last_at(maps: Mapping[Place, torch.Size], size: tuple[int, int], stride: int | None) -> Place:
    """Return the place of the last map that has several positions, and this stride if one is given."""
    for place, shape in reversed(list(maps.items())):
        has_stride = stride is None or round(size[0] / shape[2]) == round(size[1] / shape[3]) == stride
        if shape[2:].numel() > 1 and has_stride:
            return place
    raise UserError(f"the backbone has no feature map{f' at head.stride={stride}' if stride else ''}")
