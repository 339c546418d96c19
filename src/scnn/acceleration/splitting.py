"""Taking the convolutional layers out of a graph. What comes before and after them stays with each frame."""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from torch import Tensor, fx, nn

from scnn.network.shapes import Shapes
from scnn.network.tracing import Untraceable, frame_dependent, layer_of, operation_name


class Split(NamedTuple):
    """A graph in two pieces."""

    layers: fx.GraphModule  # from images [n, 3, H, W] to a list of tensors [n, ...]
    rest: fx.GraphModule  # takes a function that does the layers' work, and the graph's input


def split(traced: fx.GraphModule, example: Tensor, opaque: Collection[nn.Module]) -> Split:
    """Split a graph whose constants are folded. The layers reach from its first convolution to its last.

    They stop before any of the `opaque` modules, and before a tensor whose first dimension is not the frames'.
    """
    shapes, dependent = Shapes(traced, traced.graph, example), frame_dependent(traced)
    frame_shapes = {node: shape for node in dependent if (shape := shapes.of_one_frame(node)) is not None}
    convolutions = [
        node
        for node in traced.graph.nodes
        if operation_name(traced, node).lower() == "conv2d"
        and node in frame_shapes
        and frame_shapes[node][1:].numel() > 1
    ]
    if not convolutions:
        raise Untraceable("it has no convolution that keeps the frames apart")
    frames, *_, output = traced.graph.nodes
    entry = convolutions[0].all_input_nodes[0]  # so that the model's own scaling and padding come before the layers
    if frame_shapes.get(entry, ())[:1] != (3,):
        entry = frames

    def can_be_shared(node: fx.Node) -> bool:
        regroups_frames = node in dependent and node not in frame_shapes and isinstance(shapes.values(node)[0], Tensor)
        return not regroups_frames and layer_of(traced, node) not in opaque

    reachable = _computed_from(entry, can_be_shared)
    ends = [node for node in convolutions if node in reachable]
    if not ends:
        raise Untraceable(
            "its first convolution cannot be shared, as it is in or after a layer with a hook or without a graph"
        )
    for end in ends:  # the list grows by each norm, sum and activation that follows
        followers = (user for user in end.users if user in reachable and user not in ends)
        ends.extend([user for user in followers if frame_shapes.get(user) == frame_shapes[end]])
    inner = _needed_for(ends, stop_at={entry}) - {entry}
    outer = _needed_for([output, entry], stop_at=inner.intersection(frame_shapes))
    exits = [node for node in traced.graph.nodes if node in inner and node in outer and node in frame_shapes]
    return Split(_layers(traced, entry, inner, exits), _rest(traced, entry, outer, exits))


def _computed_from(entry: fx.Node, is_allowed: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """Find the allowed nodes that need nothing but each other, the entry, parameters and buffers."""
    found = {entry}
    for node in entry.graph.nodes:
        if node.op not in ("placeholder", "output") and is_allowed(node) and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def _needed_for(nodes: Iterable[fx.Node], stop_at: set[fx.Node]) -> set[fx.Node]:
    """Find these nodes and all that they read, without looking behind any of `stop_at`."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if node not in stop_at:
                pending += node.all_input_nodes
    return found


def _layers(traced: fx.GraphModule, entry: fx.Node, inner: set[fx.Node], exits: list[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {entry: graph.placeholder("images")}
    for node in filter(inner.__contains__, traced.graph.nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in exits])
    return fx.GraphModule(traced, graph)


def _rest(traced: fx.GraphModule, entry: fx.Node, outer: set[fx.Node], exits: list[fx.Node]) -> fx.GraphModule:
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    run_layers = graph.placeholder("run_layers")
    for node in filter(outer.difference(exits).__contains__, traced.graph.nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node is entry:
            maps = graph.call_function(operator.call, (run_layers, copies[entry]))
            copies |= {exit: graph.call_function(operator.getitem, (maps, place)) for place, exit in enumerate(exits)}
    return fx.GraphModule(traced, graph)
