"""A backbone that has no graph, stopped as soon as one of its layers has given a feature map."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from scnn.errors import UserError


class Call(NamedTuple):
    """One call of a layer during a forward pass."""

    layer: str
    number: int  # counted from 1, since a layer may be called several times


class _Reached(Exception):
    """Carries the wanted map out of the forward pass."""


@contextmanager
def _watching(network: nn.Module, names: list[str], watch: Callable[[Call, Any], None]) -> Iterator[None]:
    """Show `watch` each output of the layers with these names."""
    counts: Counter[str] = Counter()

    def hook(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        counts[name] += 1
        watch(Call(name, counts[name]), output)

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


@torch.no_grad()
def layer_outputs(network: nn.Module, example: Tensor) -> dict[Call, torch.Size]:
    """Return the shape of each feature map that a layer gives, in the order of the calls."""
    shapes = {}

    def note(call: Call, output: Any) -> None:
        if isinstance(output, Tensor) and output.dim() == 4 and len(output) == len(example):
            shapes[call] = output.shape

    with _watching(network, [name for name, _ in network.named_modules()], note):
        network(example)
    return shapes


class StoppedEarly(nn.Module):
    """Returns the output of one call in a network. The layers after it keep their weights, and are not trained."""

    def __init__(self, network: nn.Module, last: Call, example: Tensor) -> None:
        super().__init__()
        self.network, self.last = network, last
        if trainable := [parameter for parameter in network.parameters() if parameter.requires_grad]:
            with torch.enable_grad():
                gradients = torch.autograd.grad(self(example).sum(), trainable, allow_unused=True)
            for parameter, gradient in zip(trainable, gradients, strict=True):
                parameter.requires_grad_(gradient is not None)  # or DDP would wait for its gradient

    def forward(self, frames: Tensor) -> Tensor:
        """Turn images [B, 3, H, W] into the feature map at the cut."""

        def stop(call: Call, output: Any) -> None:
            if call == self.last:
                raise _Reached(output)

        try:
            with _watching(self.network, [self.last.layer], stop):
                self.network(frames)
        except _Reached as reached:
            return reached.args[0]
        raise UserError(f"the backbone did not run its layer '{self.last.layer}' on these frames, so it has no map")
