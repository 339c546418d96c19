"""Computing, once, all that a frozen graph computes alike for any frames of one size."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from scnn.network.shapes import Shapes
from scnn.network.tracing import frame_dependent, mutates


def fold_constants(traced: fx.GraphModule, example: Tensor) -> None:
    """Replace sizes by numbers, and tensors that do not depend on the frames by buffers. The graph changes in place."""
    dependent, shapes = frame_dependent(traced), Shapes(traced, traced.graph, example)
    mutations = [node for node in traced.graph.nodes if mutates(traced, node)]
    kept = dependent.union(mutations, (node.args[0] for node in mutations))
    candidates = [node for node in traced.graph.nodes if node not in kept and node.op not in ("get_attr", "output")]
    constants = {node: shapes.values(node)[0] for node in candidates if _is_constant(*shapes.values(node))}
    for node in reversed(candidates):
        if node.users and node in constants:
            replacement = _stored(traced, node, constants[node])
            for user in list(node.users):
                substitute = partial(_substitute, node, replacement)
                user.args, user.kwargs = fx.map_arg(user.args, substitute), fx.map_arg(user.kwargs, substitute)
        if not node.users:
            traced.graph.erase_node(node)
    drop_unused_attributes(traced)
    traced.recompile()


def drop_unused_attributes(traced: fx.GraphModule) -> None:
    """Remove the nodes that fetch a parameter or a buffer which nothing reads."""
    for node in traced.graph.find_nodes(op="get_attr"):
        if not node.users:
            traced.graph.erase_node(node)


def _is_constant(value: Any, for_more_frames: Any) -> bool:
    """A dtype or a device is none, since an engine may change it."""
    if isinstance(value, Tensor):
        return not value.is_meta and torch.equal(value, for_more_frames)
    numbers = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(number, int | float) for number in numbers) and value == for_more_frames


def _stored(traced: fx.GraphModule, node: fx.Node, value: Any) -> Any:
    """Return what can stand for a constant among a node's arguments."""
    if not isinstance(value, Tensor):
        return tuple(value) if isinstance(value, torch.Size) else value
    traced.register_buffer(name := f"constant_{node.name}", value)
    with traced.graph.inserting_after(node):
        return traced.graph.get_attr(name)


def _substitute(old: fx.Node, new: Any, given: fx.Node) -> Any:
    return new if given is old else given
