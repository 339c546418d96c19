"""Rewriting a backbone's graph for inference: batch norm folded, and each block as one layer."""

import copy
from typing import TypeGuard

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn.utils.fusion import fuse_conv_bn_eval

from scnn.canonical.pooling import Window
from scnn.engine.layers import Convolution, FormBlock, FormConvolution, FrameBlock
from scnn.engine.operations import NO_POOLING, Kernels
from scnn.network.nonlinear import MAX_POOL, RELU, pooling_window
from scnn.network.registry import user_rules
from scnn.network.tracing import frame_dependent, layer_of, operation_name, sole_user, trace


def fold(backbone: nn.Module, rule: str | None) -> fx.GraphModule:
    """The graph of a frozen copy of the backbone, with each batch norm merged into the convolution before it."""
    traced = trace(copy.deepcopy(backbone).eval().requires_grad_(False), training=False, rule=rule)
    for node in list(traced.graph.nodes):
        convolution, user = _plain_convolution(traced, node), sole_user(node)
        if convolution is None or user is None or _name(traced, user) != "BatchNorm2d":
            continue
        norm = layer_of(traced, user)
        if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None:
            _replace(traced, [node, user], fuse_conv_bn_eval(convolution, norm), node.args)
    return _finished(traced)


def fuse(traced: fx.GraphModule, kernels: Kernels, example: Tensor, in_library: bool) -> fx.GraphModule:
    """Replace each convolution [+ residual] + ReLU [+ max-pooling] by one layer. Other operations stay as they are."""
    ShapeProp(traced).propagate(example)
    for relu in [node for node in traced.graph.nodes if _name(traced, node) in RELU]:
        chain, residual = _chain_into(traced, relu)
        layer = _plain_convolution(traced, chain[0]) if chain else None
        if layer is None or layer.out_channels % 2:  # bfloat16 values are stored in pairs
            continue
        bias = _bias(layer)
        shortcut = None if residual is None else _plain_convolution(traced, residual)
        if residual is not None and shortcut is not None and sole_user(residual):
            bias = bias + _bias(shortcut)  # saves the shortcut a pass of its own
            unbiased = (
                FormConvolution(shortcut, kernels.dtype, kernels.moments)
                if kernels.m
                else Convolution(shortcut, shortcut.weight, None, kernels.dtype)
            )
            residual = _replace(traced, [residual], unbiased, residual.args)
        window = _window_after(traced, relu)
        if window != NO_POOLING:
            chain.extend(relu.users)
        block = (
            FormBlock(layer, bias, window, kernels)
            if kernels.m
            else FrameBlock(layer, bias, window, kernels, in_library)
        )
        _replace(traced, chain, block, (*chain[0].args, residual))
    return _finished(traced)


def _name(traced: fx.GraphModule, node: fx.Node) -> str:
    key = type(layer_of(traced, node)) if node.op == "call_module" else node.target
    return "" if any(key is known for known, _ in user_rules) else operation_name(traced, node)


def is_plain_convolution(layer: object) -> TypeGuard[nn.Conv2d]:
    if type(layer) is not nn.Conv2d or layer._forward_pre_hooks or layer._forward_hooks:
        return False
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _plain_convolution(traced: fx.GraphModule, node: fx.Node) -> nn.Conv2d | None:
    layer = layer_of(traced, node)
    return layer if is_plain_convolution(layer) and _name(traced, node) and node.args else None


def _bias(layer: nn.Conv2d) -> Tensor:
    return layer.weight.new_zeros(layer.out_channels) if layer.bias is None else layer.bias.detach().clone()


def _chain_into(traced: fx.GraphModule, relu: fx.Node) -> tuple[list[fx.Node], fx.Node | None]:
    """The nodes from a convolution to this ReLU that nothing else uses, and the residual that joins them."""
    before = relu.all_input_nodes[0]
    if sole_user(before) is not relu:
        return [], None
    if _name(traced, before) != "add":
        return [before, relu], None
    operands = before.all_input_nodes
    if len(operands) == 2 and not before.kwargs and frame_dependent(traced).issuperset(operands):
        same_shape = operands[0].meta["tensor_meta"].shape == operands[1].meta["tensor_meta"].shape
        for main, residual in (operands, operands[::-1]):
            if same_shape and sole_user(main) and _plain_convolution(traced, main):
                return [main, before, relu], residual
    return [], None


def _window_after(traced: fx.GraphModule, relu: fx.Node) -> Window:
    pool = sole_user(relu)
    if pool is None or _name(traced, pool) not in MAX_POOL or len(pool.all_input_nodes) > 1:
        return NO_POOLING
    window = pooling_window(layer_of(traced, pool), *pool.args[1:], **pool.kwargs)  # type: ignore[arg-type]
    square = all(rows == columns for rows, columns in window[:3])
    return window if square and window.dilation == (1, 1) else NO_POOLING


def _replace(traced: fx.GraphModule, chain: list[fx.Node], layer: nn.Module, args: tuple[object, ...]) -> fx.Node:
    name = f"fused_{chain[-1].name}"
    traced.add_submodule(name, layer)
    with traced.graph.inserting_after(chain[-1]):
        node = traced.graph.call_module(name, args)  # type: ignore[arg-type]
    node.meta = dict(chain[-1].meta)
    chain[-1].replace_all_uses_with(node)
    for old in reversed(chain):
        traced.graph.erase_node(old)
    return node


def _finished(traced: fx.GraphModule) -> fx.GraphModule:
    traced.recompile()
    return traced.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
