"""Rewriting a folded graph, so that each convolution and its epilogue are one layer."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, fx, nn

from scnn.canonical.pooling import Window
from scnn.engine import inverted_residual
from scnn.engine.blocks import Block, fastest_implementation
from scnn.engine.epilogues import ACTIVATIONS, NO_POOLING, Epilogue
from scnn.engine.int8 import Quantisation, Range
from scnn.engine.operations import Kernels
from scnn.network.nonlinear import MAX_POOL, pooling_window
from scnn.network.registry import user_rules
from scnn.network.tracing import frame_dependent, layer_of, mutates, operation_name, sole_user

INPUT = ""  # the network's, among the names of its chains
LEAST_INT8_WEIGHTS = 4000  # in a smaller convolution, the library's int8 is the slower way


class Chain(NamedTuple):
    """A convolution [+ residual] [+ activation [+ max-pooling]], whose steps nothing else uses."""

    name: str  # the convolution's, in the network
    layer: nn.Conv2d
    nodes: list[fx.Node]
    residual: fx.Node | None
    activation: str
    window: Window

    @property
    def bias(self) -> Tensor:
        """A copy of the convolution's bias, or zeros if it has none."""
        layer = self.layer
        return layer.weight.new_zeros(layer.out_channels) if layer.bias is None else layer.bias.detach().clone()

    def epilogue(self, kernels: Kernels, quantised: Mapping[fx.Node | None, Quantisation]) -> Epilogue:
        """Describe its steps after the convolution, given the graph's int8 maps."""
        maps = (self.nodes[0].all_input_nodes[0], self.residual, self.nodes[-1])
        has_residual = self.residual is not None
        return Epilogue(kernels, self.bias, has_residual, self.activation, self.window, *map(quantised.get, maps))


def shapes_of(traced: fx.GraphModule, example: Tensor) -> dict[fx.Node, Any]:
    """Run the graph on an example, and return the shape of each node's value, or None where it has none."""
    trial = fx.Interpreter(traced, garbage_collect_values=False)
    trial.run(example)
    return {node: getattr(value, "shape", None) for node, value in trial.env.items()}


def find_chains(traced: fx.GraphModule, shapes: Mapping[fx.Node, Any]) -> list[Chain]:
    """List the graph's chains in the order in which they run."""
    dependent, chains = frame_dependent(traced), list[Chain]()
    for node in reversed(traced.graph.nodes):  # of two convolutions that meet in a sum, the later one takes it
        layer = plain_convolution(traced, node)
        if layer is None or node not in dependent or layer.out_channels % 2:  # bfloat16 values are stored in pairs
            continue
        nodes, residual, activation, window = [node], None, "linear", NO_POOLING
        user = sole_user(node)
        if user and _is_sum(traced, user, dependent, shapes) and not any(user in chain.nodes for chain in chains):
            nodes.append(user)
            (residual,) = set(user.all_input_nodes) - {node}
        if (user := sole_user(nodes[-1])) and fusable_name(traced, user).lower() in ACTIVATIONS[1:]:
            nodes.append(user)
            activation = fusable_name(traced, user).lower()
        if activation == "relu" and (window := _window_after(traced, nodes[-1])) != NO_POOLING:
            nodes.extend(nodes[-1].users)
        if _is_disturbed(traced, nodes):
            nodes, residual, activation, window = [node], None, "linear", NO_POOLING
        chains.insert(0, Chain(_path(node), layer, nodes, residual, activation, window))
    return chains


def map_names(traced: fx.GraphModule, chains: list[Chain]) -> dict[fx.Node, str]:
    """Name the input and each chain's output, as a checkpoint's calibration does."""
    return {input_of(traced): INPUT} | {chain.nodes[-1]: chain.name for chain in chains}


def fuse(
    traced: fx.GraphModule, kernels: Kernels, example: Tensor, ranges: Mapping[str, Range], in_library: bool
) -> tuple[fx.GraphModule, Quantisation | None]:
    """Replace each chain by one layer, and leave the other operations as they are.

    `ranges` ask for int8 between the chains. Return the graph, and its input's quantisation if that is int8 too.
    """
    chains = find_chains(traced, shapes_of(traced, example))
    quantised = quantised_maps(chains, map_names(traced, chains), ranges)
    # A chain runs in the place of its last step.
    runs_at = {node: index for index, node in enumerate(traced.graph.nodes)}
    runs_at |= {node: runs_at[chain.nodes[-1]] for chain in chains for node in chain.nodes}
    whole_blocks = _inverted_residuals(traced, chains, kernels, quantised)
    chains = [chain for chain in chains if not any(chain.nodes[0] in nodes for nodes, _ in whole_blocks)]
    blocks = []
    for chain in chains:
        source, residual, layer = chain.nodes[0].all_input_nodes[0], chain.residual, chain.layer
        epilogue = chain.epilogue(kernels, quantised)
        other_readers = set(residual.users if residual else ()) - set(chain.nodes)
        is_last_reader = all(runs_at[reader] < runs_at[chain.nodes[0]] for reader in other_readers)
        may_overwrite = is_last_reader and residual is not source
        blocks.append(Block(fastest_implementation(layer, epilogue, may_overwrite, in_library), kernels))
    for nodes, block in whole_blocks:
        replace_nodes(traced, nodes, block, nodes[0].args[:1])
    for chain, block in zip(chains, blocks, strict=True):
        replace_chain(traced, chain, block)
    return finished(traced), quantised.get(input_of(traced))


def _inverted_residuals(
    traced: fx.GraphModule, chains: list[Chain], kernels: Kernels, quantised: Mapping[fx.Node | None, Quantisation]
) -> list[tuple[list[fx.Node], Block]]:
    """Find each three chains in a row that one kernel can run. Return their nodes, with the layer to replace them."""
    blocks: list[tuple[list[fx.Node], Block]] = []
    for three in zip(chains, chains[1:], chains[2:], strict=False):
        nodes = [node for chain in three for node in chain.nodes]
        is_free = not blocks or nodes[0] not in blocks[-1][0]
        is_a_row = all(sole_user(node) is following for node, following in pairwise(nodes))
        adds_its_input = three[-1].residual in (None, nodes[0].args[0])
        if is_free and is_a_row and adds_its_input and not _is_disturbed(traced, nodes):
            parts = [chain.layer for chain in three], [chain.epilogue(kernels, quantised) for chain in three]
            if inverted_residual.suits(*parts):
                blocks.append((nodes, Block(inverted_residual.InvertedResidual(*parts), kernels)))
    return blocks


def replace_chain(traced: fx.GraphModule, chain: Chain, block: nn.Module, *further: fx.Node) -> None:
    """Put a block in a chain's place. It gets the chain's input, the further arguments, and then any residual."""
    # The chain that gives the residual may have been replaced by now.
    added = set(chain.nodes[1].all_input_nodes) - {chain.nodes[0]} if chain.residual else ()
    replace_nodes(traced, chain.nodes, block, (chain.nodes[0].args[0], *further, *added))


def quantised_maps(
    chains: list[Chain], names: Mapping[fx.Node, str], ranges: Mapping[str, Range]
) -> dict[fx.Node | None, Quantisation]:
    """Choose which of the named maps are int8: those that only int8 convolutions read, or add as a residual."""
    readers = {chain.nodes[1] for chain in chains if chain.residual}  # the sums
    for chain in chains:
        if chain.layer.groups == 1 and chain.layer.weight.numel() > LEAST_INT8_WEIGHTS:
            readers.add(chain.nodes[0])
    chosen = {node: name for node, name in names.items() if name in ranges and readers.issuperset(node.users)}
    return {node: Quantisation.of(Range(*ranges[name])) for node, name in chosen.items()}


def input_of(traced: fx.GraphModule) -> fx.Node:
    """Return the node of the graph's input."""
    return next(iter(traced.graph.nodes))


def _path(node: fx.Node) -> str:
    return node.meta.get("path", str(node.target))


def fusable_name(traced: fx.GraphModule, node: fx.Node) -> str:
    """Name a node's operation, unless it has a user's rule, which the engine must leave in force."""
    key = type(layer_of(traced, node)) if node.op == "call_module" else node.target
    return "" if any(key is known for known, _ in user_rules) else operation_name(traced, node)


def is_plain_convolution(layer: object) -> TypeGuard[nn.Conv2d]:
    """Tell whether a layer is torch's convolution itself, without hooks and with ordinary padding."""
    if type(layer) is not nn.Conv2d or layer._forward_pre_hooks or layer._forward_hooks:
        return False
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def plain_convolution(traced: fx.GraphModule, node: fx.Node) -> nn.Conv2d | None:
    """Return the layer that a node calls, if it is a convolution that the engine may replace."""
    layer = layer_of(traced, node)
    return layer if is_plain_convolution(layer) and fusable_name(traced, node) and node.args else None


def _is_disturbed(traced: fx.GraphModule, nodes: list[fx.Node]) -> bool:
    """A chain runs in the place of its last step, so nothing before that may change what it reads."""
    read, step = {given for node in nodes for given in node.all_input_nodes}, nodes[0]
    while step is not nodes[-1]:
        step = step.next
        if step not in nodes and mutates(traced, step) and step.args[0] in read and step.args[0] not in nodes:
            return True
    return False


def _is_sum(traced: fx.GraphModule, node: fx.Node, dependent: set[fx.Node], shapes: Mapping[fx.Node, Any]) -> bool:
    operands = node.all_input_nodes
    if fusable_name(traced, node) != "add" or len(operands) != 2 or node.kwargs or not dependent.issuperset(operands):
        return False
    return shapes[operands[0]] == shapes[operands[1]]


def _window_after(traced: fx.GraphModule, relu: fx.Node) -> Window:
    pool = sole_user(relu)
    if pool is None or fusable_name(traced, pool) not in MAX_POOL or len(pool.all_input_nodes) > 1:
        return NO_POOLING
    window = pooling_window(layer_of(traced, pool), *pool.args[1:], **pool.kwargs)  # type: ignore[arg-type]
    square = all(rows == columns for rows, columns in window[:3])
    return window if square and window.dilation == (1, 1) else NO_POOLING


def replace_nodes(traced: fx.GraphModule, chain: list[fx.Node], layer: nn.Module, args: tuple[object, ...]) -> fx.Node:
    """Put one call of a layer in the place of some nodes, each of which reads the one before. Return that call."""
    name = f"fused_{chain[-1].name}"
    traced.add_submodule(name, layer)
    with traced.graph.inserting_after(chain[-1]):
        node = traced.graph.call_module(name, args)  # type: ignore[arg-type]
    node.meta = dict(chain[-1].meta)
    chain[-1].replace_all_uses_with(node)
    for old in reversed(chain):
        traced.graph.erase_node(old)
    return node


def finished(traced: fx.GraphModule) -> fx.GraphModule:
    """Make a graph that was edited ready to run."""
    traced.recompile()
    return traced.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
