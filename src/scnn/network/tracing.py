"""An ordinary network as a graph of operations without side effects."""

import inspect
import re
from collections.abc import Collection
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.utils._pytree import tree_flatten

from scnn.errors import UserError, first_line
from scnn.network.modes import modes_restored
from scnn.network.proxies import IN_PLACE_OPERATORS, ExampleTracer
from scnn.network.registry import user_rules

# Operations that ask about a tensor without reading its values.
QUERIES = {"size", "dim", "numel", "new_empty", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like"}
SPLITS = {"chunk", "split", "unbind", "tensor_split"}
VIEWS = SPLITS | {"getitem", "getattr", "view", "view_as", "reshape", "reshape_as", "flatten", "Flatten", "unflatten"}
VIEWS |= {"Unflatten", "squeeze", "unsqueeze", "permute", "transpose", "movedim", "swapaxes", "narrow", "select", "t"}
VIEWS |= {"expand", "expand_as", "as_strided", "diagonal", "unfold", "contiguous", "detach", "to", "float", "type_as"}
ATTRIBUTES = {"shape", "ndim", "dtype", "device"}


def _is_torchs_own(layer: nn.Module) -> bool:
    return str(type(layer).forward.__module__).startswith("torch.nn.")


class Untraceable(UserError):
    """A network has no graph. It can still run as it is, one frame at a time."""

    layer: nn.Module | None = None  # in which tracing failed, unless that was the network's own `forward`


class _Tracer(ExampleTracer):
    def __init__(self, rule: str | None, example: torch.Tensor | None, opaque: Collection[nn.Module]) -> None:
        self.opaque = opaque
        # Only the moments rule has to look inside a layer whose own rule is for another.
        self.whole = {layer for layer, for_rule in user_rules if rule in (for_rule, None, "projection")}
        super().__init__(example, autowrap_functions=tuple(filter(inspect.isfunction, self.whole)))

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if type(module) in self.whole or module in self.opaque:
            return True
        return _is_torchs_own(module) and not isinstance(module, nn.Sequential)


class _Holder(nn.Module):
    """Gives a lone layer a graph, and takes the constants that fx stores on the root, so the network is untouched."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: torch.Tensor) -> Any:
        outputs, self.structure = tree_flatten(self.network(frames))
        return outputs[0] if self.structure.is_leaf() else outputs


def trace(
    network: nn.Module,
    *,
    training: bool,
    rule: str | None = None,
    example: torch.Tensor | None = None,
    opaque: Collection[nn.Module] = (),
) -> fx.GraphModule:
    """Trace the network's graph in one mode. The graph holds the network's own layers.

    The example [B, C, H, W] decides the branches that depend on sizes. If the network returns containers, the graph
    returns a list of their contents, and `meta["structure"]` says how to put them together again. Each
    `opaque` layer stays one call.
    """
    holder, tracer = _Holder(network), _Tracer(rule, example, opaque)
    try:
        with modes_restored(network), tracer.recording_len(network):
            for module in network.modules():
                module.training = training
            graph = tracer.trace(holder)
        if any(isinstance(attrgetter(str(node.target))(holder), fx.Proxy) for node in graph.find_nodes(op="get_attr")):
            raise UserError("it keeps a tensor from one call for the next")
    except Exception as error:
        path = next(reversed(tracer.module_stack.values()), ("network",))[0]
        failure = Untraceable(f"cannot trace {type(network).__name__}{_place(path)}: {first_line(error)}")
        failure.layer = None if path == "network" else holder.get_submodule(path)
        raise failure from error
    traced = fx.GraphModule(holder, graph)
    traced.meta["structure"] = holder.structure
    _follow_mutations(traced, training)
    traced.recompile()
    return traced


def layer_of(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    """Return the layer that a node calls, if it calls one."""
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def operation_name(traced: fx.GraphModule, node: fx.Node) -> str:
    """Give all spellings of an operation one name: a torch layer's class, or a function or method without `_`."""
    if (layer := layer_of(traced, node)) is not None:
        if not _is_torchs_own(layer):
            return f"{type(layer).__module__}.{type(layer).__name__}"
        return next(kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("torch.nn.modules"))
    if node.op == "call_method":
        return str(node.target).rstrip("_")
    if node.op != "call_function":
        return node.op
    name, home = getattr(node.target, "__name__", ""), getattr(node.target, "__module__", None) or "torch"
    if home.split(".")[0] not in ("torch", "_operator", "builtins"):
        return f"{home}.{name}"  # someone's own `relu` need not be torch's
    return name[1:] if node.target in IN_PLACE_OPERATORS else name.rstrip("_")


def describe(traced: fx.GraphModule, node: fx.Node) -> str:
    """Name a node and its place in the network, for a message."""
    stack = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return operation_name(traced, node) + _place(stack[-1] if stack else "")


def _place(path: str) -> str:
    """Write a module's path for a message, without the names of our own wrappers."""
    path = re.sub(r"^(network(\.|$))+", "", path)
    return f" at '{path}'" if path else ""


def is_query(traced: fx.GraphModule, node: fx.Node) -> bool:
    """Tell whether a node asks for a tensor's shape, dtype or the like, and not for its values."""
    name = operation_name(traced, node)
    return name in QUERIES or (name == "getattr" and node.args[1] in ATTRIBUTES)


def frame_dependent(traced: fx.GraphModule) -> set[fx.Node]:
    """Find the nodes whose values depend on the pixels."""
    dependent: set[fx.Node] = set()
    for node in traced.graph.nodes:
        if node.op == "placeholder" or (not dependent.isdisjoint(node.all_input_nodes) and not is_query(traced, node)):
            dependent.add(node)
    return dependent


def sole_user(node: fx.Node) -> fx.Node | None:
    """Return the node that reads this one, if there is just one."""
    return next(iter(node.users)) if len(node.users) == 1 else None


def _follow_mutations(traced: fx.GraphModule, training: bool) -> None:
    """Point each later use of a mutated tensor at the operation that mutated it."""
    dependent = frame_dependent(traced)
    for node in list(traced.graph.nodes):
        name = operation_name(traced, node)
        if name == "Identity" or (name.startswith("Dropout") and not training):
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
    order = {node: index for index, node in enumerate(traced.graph.nodes)}
    for node, index in order.items():
        if "out" in node.kwargs:
            raise Untraceable(f"{describe(traced, node)} writes into out=; use its result instead")
        if mutates(traced, node) and isinstance(mutated := node.args[0], fx.Node) and node in dependent:
            for user in [user for user in mutated.users if order[user] > index]:
                user.replace_input_with(mutated, node)
            for alias in _aliases(traced, mutated, {node}):
                if any(order[user] > index > order[alias] and not is_query(traced, user) for user in alias.users):
                    raise Untraceable(
                        f"{describe(traced, node)} changes a tensor in place while another view of it is still in use. "
                        "Write it without the in-place operation, with torch.cat for a slice"
                    )
            if mutated not in dependent:  # a constant that now holds pixels
                dependent = frame_dependent(traced)


def mutates(traced: fx.GraphModule, node: fx.Node) -> bool:
    """Tell whether a node changes its first argument in place."""
    spelling = str(getattr(node.target, "__name__", node.target)) if node.op.startswith(("call_f", "call_me")) else ""
    return bool(node.args) and (
        getattr(layer_of(traced, node), "inplace", False)
        or bool(node.kwargs.get("inplace", False))
        or node.target in IN_PLACE_OPERATORS
        or (spelling.endswith("_") and not spelling.endswith("__") and spelling not in ("and_", "or_"))
    )


def _aliases(traced: fx.GraphModule, node: fx.Node, seen: set[fx.Node]) -> set[fx.Node]:
    """The values that may share memory with this one. The pieces of one split do not overlap each other."""

    def views(child: fx.Node) -> bool:
        shares = operation_name(traced, child) in VIEWS or mutates(traced, child)
        return shares and bool(child.args) and isinstance(child.args[0], fx.Node) and not is_query(traced, child)

    seen.add(node)
    neighbours: list[Any] = [user for user in node.users if views(user) and user.args[0] is node]
    if views(node):
        parent: Any = node.args[0]
        if operation_name(traced, parent) in SPLITS:
            seen.add(parent)
            parent = parent.args[0]
        neighbours.append(parent)
    return {node}.union(*(_aliases(traced, other, seen) for other in neighbours if other not in seen))
