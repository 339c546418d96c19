"""A frozen copy of a network's graph, in which each convolution has absorbed the normalisation after it."""

import copy
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from scnn.engine.fusion import finished, fusable_name, plain_convolution, replace_nodes
from scnn.errors import UserError, first_line
from scnn.network.constants import drop_unused_attributes, fold_constants
from scnn.network.normalisation import NormSettings
from scnn.network.tracing import layer_of, sole_user, trace

Copied = TypeVar("Copied", bound=nn.Module)
Affine = tuple[Any, Any]  # a scale and a shift, each a number or a tensor with one for each channel


def copy_of(network: Copied) -> Copied:
    """Copy a network deeply. Tensors that it has computed, such as weight norm's, cannot be copied and are shared."""
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    computed = {id(value): value for value in attributes if isinstance(value, Tensor) and not value.is_leaf}
    try:
        return copy.deepcopy(network, computed)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"cannot copy {type(network).__name__}: {first_line(error)}") from error


def frozen_copy(network: Copied) -> Copied:
    """Copy a network, in evaluation mode and without gradients."""
    frozen = copy_of(network)
    frozen.eval()  # a network's own `train` may not return the network
    return frozen.requires_grad_(False)


def fold(network: nn.Module, rule: str | None, example: Tensor) -> fx.GraphModule:
    """Trace a frozen copy of the network for images of the example's size and dtype, and merge what can be merged."""
    traced = trace(frozen_copy(network).to(example.dtype), training=False, rule=rule, example=example)
    fold_constants(traced, example)
    for node in traced.graph.find_nodes(op="call_method", target="view"):
        node.target = "reshape"  # the maps will be channels-last, which not every view allows
    for node in traced.graph.find_nodes(op="call_function", target=F.conv2d):
        if (layer := _as_layer(*_constant_arguments(traced, node))) is not None:
            replace_nodes(traced, [node], layer, node.args[:1])
    for node in list(traced.graph.nodes):
        if (layer := plain_convolution(traced, node)) is not None:
            _absorb_normalisation(traced, node, layer)
    drop_unused_attributes(traced)
    return finished(traced)


def _constant_arguments(traced: fx.GraphModule, node: fx.Node) -> tuple[Any, Any]:
    """Return a node's arguments after its input, with each parameter or buffer in the place of its node."""

    def fetch(given: fx.Node) -> Any:
        return attrgetter(str(given.target))(traced) if given.op == "get_attr" else given

    return fx.map_arg(node.args[1:], fetch), fx.map_arg(node.kwargs, fetch)


def _has_nodes(arguments: Any) -> bool:
    nodes: list[fx.Node] = []
    fx.map_arg(arguments, nodes.append)
    return bool(nodes)


def _as_layer(args: Any, kwargs: Any) -> nn.Conv2d | None:
    """Return the layer that does what `F.conv2d` does with these arguments, if they are all constants."""
    if _has_nodes((args, kwargs)):
        return None
    settings = dict(zip(("weight", "bias", "stride", "padding", "dilation", "groups"), args, strict=False)) | kwargs
    weight, bias = settings.pop("weight"), settings.pop("bias", None)
    inputs = weight.shape[1] * settings.get("groups", 1)
    layer = nn.Conv2d(inputs, len(weight), tuple(weight.shape[2:]), bias=False, device="meta", **settings)
    return _with_weights(layer, weight, bias)


def _with_weights(layer: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    """Return a copy with other weights. The graph may call the layer itself in another place too."""
    other = copy.deepcopy(layer)
    other.weight = nn.Parameter(weight, requires_grad=False)
    other.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return other


def _absorb_normalisation(traced: fx.GraphModule, node: fx.Node, layer: nn.Conv2d) -> None:
    nodes, weight = [node], layer.weight
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias
    while (user := sole_user(nodes[-1])) and user.args[:1] == (nodes[-1],) and (affine := _affine(traced, user, layer)):
        scale, shift = (torch.as_tensor(part).to(weight).flatten() for part in affine)
        weight, bias = weight * scale.view(-1, 1, 1, 1), bias * scale + shift
        nodes.append(user)
    if len(nodes) == 1:
        return
    is_usual = [fusable_name(traced, absorbed) for absorbed in nodes[1:]] == ["BatchNorm2d"]
    merged = replace_nodes(traced, nodes, _with_weights(layer, weight, bias), node.args)
    if is_usual:  # a checkpoint's int8 range under the layer's name is that of the map after its batch norm alone
        merged.meta["path"] = node.target


def _affine(traced: fx.GraphModule, node: fx.Node, layer: nn.Conv2d) -> Affine | None:
    """Return the scale and the shift that a node applies to each of the layer's channels, if that is all it does."""
    name, (args, kwargs) = fusable_name(traced, node), _constant_arguments(traced, node)
    if _has_nodes((args, kwargs)):
        return None
    if name == "BatchNorm2d":
        return _affine_of_norm(NormSettings.for_call_of(layer_of(traced, node)))  # type: ignore[arg-type]
    if name == "batch_norm":
        return _affine_of_norm(NormSettings(*args, **kwargs))
    if name not in ("add", "sub", "mul", "div", "truediv") or len(args) != 1 or kwargs:
        return None
    other, channels = torch.as_tensor(args[0]), layer.out_channels
    if other.shape not in ((), (1,), (channels, 1, 1), (1, channels, 1, 1)):
        return None
    return {"add": (1, other), "sub": (1, -other), "mul": (other, 0)}.get(name) or (1 / other, 0)


def _affine_of_norm(norm: NormSettings) -> Affine | None:
    if norm.training or norm.running_mean is None or norm.running_var is None:
        return None
    return norm.scale_and_shift(norm.running_mean, norm.running_var)
