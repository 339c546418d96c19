"""An ordinary CNN, run on canonical forms."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_unflatten

from scnn.canonical.form import Canonical
from scnn.errors import UserError, require_choice
from scnn.network import linear, nonlinear
from scnn.network.linear import Operation
from scnn.network.modes import modes_restored
from scnn.network.normalisation import NormSettings, batch_norm, paper_norm
from scnn.network.registry import NORMS, RULES, user_rules
from scnn.network.tracing import (
    Untraceable,
    describe,
    frame_dependent,
    is_query,
    layer_of,
    operation_name,
    sole_user,
    trace,
)

LARGEST_ERROR = 0.01
BATCH_NORM = ("BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm", "batch_norm")


def convert(
    cnn: nn.Module, rule: str = "projection", norm: str = "batch", example: Tensor | None = None
) -> "StatisticalNetwork":
    """Return the statistical version of `cnn`. The two share their layers: one state dict, one device, one mode.

    `example` frames [B, C, H, W] decide the branches that depend on sizes, and the result is checked on them.

    >>> import torch, scnn
    >>> net = scnn.convert(nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU()))
    >>> net(scnn.extract(torch.rand(2, 16, 3, 8, 8), m=4)).unmix().shape
    torch.Size([2, 16, 5, 6, 6])
    """
    require_choice("rule", rule, RULES)
    require_choice("norm", norm, NORMS)
    network = StatisticalNetwork(cnn, rule, norm, example)
    if example is not None:
        network.check(example)
    return network


class StatisticalNetwork(nn.Module):
    """A CNN that takes and gives canonical forms. `convert` makes it."""

    def __init__(self, cnn: nn.Module, rule: str, norm: str, example: Tensor | None = None) -> None:
        super().__init__()
        # The very same containers, so that the state dict has the CNN's keys and no second copy of anything.
        for container in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[container] = cnn.__dict__[container]
        self.__dict__["_cnn"] = cnn
        self.training = cnn.training
        # A graph fixes what `self.training` said, so each mode has its own.
        try:
            graphs = {mode: trace(cnn, training=mode, rule=rule, example=example) for mode in (False, True)}
        except Untraceable as error:
            raise Untraceable(f"{error}. A layer with a rule from scnn.register_rule is not traced") from error
        self._programs = {mode: Program(traced, rule, norm, cnn) for mode, traced in graphs.items()}

    def synchronise_statistics(self) -> None:
        """Take batch norm's statistics over all processes of the default group from now on."""
        self._programs[True].synchronised = True

    def check(self, frames: Tensor) -> None:
        """Refuse a network that differs from the CNN on a snippet in which nothing moves. Eq. 14 is exempt."""
        if self._programs[False].norm == "paper":
            return
        cnn = self.__dict__["_cnn"]
        sources = frames.new_tensor([[-1.0], [1.0]]).expand(len(frames), 2, 1)
        with modes_restored(cnn), torch.no_grad():
            tensors = tree_leaves(cnn.eval()(frames.clone()))
            still = Canonical(frames, torch.zeros_like(frames)[:, None], None, sources)
            forms = tree_leaves(self._programs[False](still))
        for form, tensor in zip(forms, tensors, strict=True):
            if isinstance(form, Canonical) and (form.mean - tensor).norm() > LARGEST_ERROR * tensor.norm():
                error = (form.mean - tensor).norm() / tensor.norm()
                raise UserError(
                    f"the converted network differs from the original by {error:.0%} on a still snippet. "
                    "Look for a side effect that tracing cannot see, or a wrong rule of your own"
                )

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the CNN too."""
        self.__dict__["_cnn"].train(mode)
        self.training = mode
        return self

    def forward(self, form: Canonical) -> Any:
        """Run a form [B, 3, H, W], and return a form for each tensor that the CNN would return."""
        if not isinstance(form, Canonical):
            raise UserError(f"a statistical network takes the form from scnn.extract, not a {type(form).__name__}")
        return self._programs[self.__dict__["_cnn"].training](form)


class Program:
    """A traced graph with a statistical rule chosen for each operation on the pixels."""

    def __init__(self, traced: fx.GraphModule, rule: str, norm: str, owner: nn.Module) -> None:
        self.traced, self.rule, self.norm, self.owner = traced, rule, norm, owner
        self.synchronised = False
        self.dependent = frame_dependent(traced)
        self.steps: dict[fx.Node, Callable[..., Any]] = {
            node: self._step(node) for node in traced.graph.nodes if node.op not in ("placeholder", "output")
        }
        last_users = {used: node for node in traced.graph.nodes for used in node.all_input_nodes}
        self.spent = {node: [used for used in node.all_input_nodes if last_users[used] is node] for node in self.steps}

    def __call__(self, form: Canonical) -> Any:
        """Run the graph on a form."""
        if self.rule == "projection" and form.noise_var is not None:
            form = Canonical(form.mean, form.sens, None, form.sources)
        placeholder, *_, output = self.traced.graph.nodes
        values: dict[fx.Node, Any] = {placeholder: form}
        for node, step in self.steps.items():
            args: Any = fx.map_arg(node.args, values.__getitem__)
            kwargs: Any = fx.map_arg(node.kwargs, values.__getitem__)
            try:
                values[node] = step(*args, **kwargs)
            except UserError as error:
                raise UserError(f"cannot run {describe(self.traced, node)} on a form: {error}") from error
            for spent in self.spent[node]:
                del values[spent]
        outputs, structure = fx.map_arg(output.args[0], values.__getitem__), self.traced.meta["structure"]
        return outputs if structure.is_leaf() else tree_unflatten(outputs, structure)

    def _step(self, node: fx.Node) -> Callable[..., Any]:
        if node.op == "get_attr":
            return partial(self._attribute, str(node.target))
        operation: Any = layer_of(self.traced, node)
        if operation is None:
            operation = partial(_call_method, str(node.target)) if node.op == "call_method" else node.target
        if is_query(self.traced, node):
            return partial(_query, operation)
        if node not in self.dependent:
            return operation
        return partial(self._rule(node, operation), operation)

    def _attribute(self, path: str) -> Any:
        # Looked up at each call: moving a module to another device replaces its buffers.
        first, *rest = path.split(".")
        value: Any = self.owner if first == "network" else getattr(self.traced, first)
        for name in rest:
            value = getattr(value, name)
        return value

    def _rule(self, node: fx.Node, operation: Any) -> Operation:
        users_rule = user_rules.get((type(operation) if node.op == "call_module" else node.target, self.rule))
        if users_rule is not None:
            return users_rule
        if getattr(operation, "takes_forms", False):
            return _call
        name = operation_name(self.traced, node)
        forms: list[fx.Node] = []
        fx.map_arg((node.args, node.kwargs), lambda used: forms.extend([used] * (used in self.dependent)))
        unary = forms == list(node.args[:1])
        if name in linear.SUMS:
            return linear.SUMS[name]
        if name == "mul" and len(forms) == 1:
            return linear.multiply
        if name in linear.UNARY and unary and "rounding_mode" not in node.kwargs:
            return linear.UNARY[name]
        if name in BATCH_NORM and unary:
            return self._normalise
        if self.rule == "projection":
            if self._is_pooled_relu(node):
                return _pass_on
            if name in nonlinear.MAX_POOL and unary and self._is_pooled_relu(forms[0]):
                return nonlinear.pool_rectified
            return nonlinear.frame_by_frame
        if name in nonlinear.MOMENTS:
            return nonlinear.MOMENTS[name]
        raise UserError(
            f"the moments rule has no formula for {describe(self.traced, node)}. Use scnn.rule=projection "
            "(rule='projection' in Python), or give it one with scnn.register_rule"
        )

    def _is_pooled_relu(self, node: fx.Node) -> bool:
        user = sole_user(node)
        overridden = any(rule == self.rule and getattr(key, "__name__", "") in _PAIR for key, rule in user_rules)
        return (
            user is not None
            and not overridden
            and operation_name(self.traced, node) in nonlinear.RELU
            and operation_name(self.traced, user) in nonlinear.MAX_POOL
            and user.args[:1] == (node,)
        )

    def _normalise(self, operation: Any, form: Canonical, *args: Any, **kwargs: Any) -> Canonical:
        is_layer = isinstance(operation, nn.Module)
        settings = NormSettings.for_call_of(operation) if is_layer else NormSettings(*args, **kwargs)
        return paper_norm(form, settings) if self.norm == "paper" else batch_norm(form, settings, self.synchronised)


_PAIR = (*nonlinear.RELU, *nonlinear.MAX_POOL)


def _call(operation: Operation, *args: Any) -> Any:
    return operation(*args)


def _call_method(name: str, value: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(value, name)(*args, **kwargs)


def _query(operation: Operation, value: Any, *args: Any, **kwargs: Any) -> Any:
    return operation(value.mean if isinstance(value, Canonical) else value, *args, **kwargs)


def _pass_on(_: Operation, form: Canonical, inplace: bool = False) -> Canonical:
    return form
