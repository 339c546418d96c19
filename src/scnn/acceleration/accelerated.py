"""A user's model that shares work between adjacent frames."""

import os
import sys
import timeit
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_any_only, tree_map

from scnn.acceleration.checking import gives, other_frames, outputs_of, require_faithful_copy
from scnn.acceleration.deferred import Deferred, computed
from scnn.acceleration.layers import Sharing
from scnn.acceleration.parts import Part, candidates, parts_of
from scnn.acceleration.shared_part import EngineChoice, SharedPart
from scnn.acceleration.snippet import SnippetSharing
from scnn.acceleration.sparse import SparseSharing
from scnn.engine.folding import frozen_copy
from scnn.engine.operations import REGISTER_FRAMES
from scnn.errors import UserError, require_choice
from scnn.network.tracing import Untraceable

SHARINGS: dict[str, Any] = {"sparse": SparseSharing, "snippet": SnippetSharing}


def accelerate(
    model: nn.Module,
    example: Tensor,
    scheme: str = "sparse",
    *,
    part: str | None = None,
    precision: str | None = None,
    engine: str = "auto",
    cache: str | os.PathLike[str] = "outputs/cache",
    verbose: bool = True,
    **settings: int | None,
) -> "Accelerated":
    """Return a copy of `model` for inference, which takes adjacent frames [n, 3, H, W] and shares work between them.

    `example` is one frame or more, prepared as the model wants them. `scheme="sparse"` computes only where the frames
    move, and takes `threshold`, `margin` and `N`. `scheme="snippet"` runs an SCNN, and takes `m` and `N`.
    `part` names the module whose convolutions are shared. `precision` is theirs, and by default the model's own.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"the model must be an nn.Module, not a {type(model).__name__}")
    if not (isinstance(example, Tensor) and example.dim() == 4 and example.shape[1] == 3 and len(example)):
        found = list(example.shape) if isinstance(example, Tensor) else f"a {type(example).__name__}"
        raise UserError(f"the example must be a tensor of frames [n, 3, H, W], not {found}")
    choice = EngineChoice(engine, precision, Path(cache))
    accelerated = Accelerated(model, example, sharing_of(scheme, **settings), part, choice)
    if verbose:
        print(accelerated.summary, file=sys.stderr)
    return accelerated


def sharing_of(scheme: str, **settings: int | None) -> Sharing:
    """Build the sharing that a scheme's name and its settings stand for."""
    require_choice("scheme", scheme, tuple(SHARINGS))
    names = [setting.name for setting in fields(SHARINGS[scheme])]
    if unknown := sorted(set(settings) - set(names)):
        raise UserError(f"scheme={scheme!r} has no {unknown[0]}; it takes {', '.join(names)}")
    if "N" in settings and not (type(span := settings["N"]) is int and 2 <= span <= REGISTER_FRAMES):
        raise UserError(f"N must be a whole number from 2 to {REGISTER_FRAMES}, not {span!r}")
    return SHARINGS[scheme](**settings)


class Accelerated(nn.Module):
    """A copy of a model, in evaluation mode, in which one part shares work between frames. `accelerate` makes it.

    `part` is that part's name, and `time_share` the share of the model's time that its shared layers took.
    """

    @torch.no_grad()
    def __init__(
        self, model: nn.Module, example: Tensor, sharing: Sharing, part_name: str | None, choice: EngineChoice
    ) -> None:
        super().__init__()
        self.model, self.training = frozen_copy(model), False
        pair = example.detach()[[0, -1]]
        parts = candidates(parts_of(self.model, pair), part_name)
        require_faithful_copy(model, self.model, pair)
        seconds = _seconds(self.model, pair)
        part, self.shared, refusals = self._replace_first_that_converts(parts, pair, choice)
        version = self.shared.version_for(part.call)
        version.runner(sharing)
        self.shared.sharing = sharing

        layers = version.layers
        images = layers.example.to(layers.expected[0].dtype).repeat(len(pair), 1, 1, 1)
        self.part, self.time_share = part.name, min(1.0, _seconds(layers.graph, images) / seconds)
        taken = f"Sharing the convolutional layers of {part.title}, which take {self.time_share:.0%} of the time."
        stop = [f"They stop before a layer: {reason}." for reason in version.obstacles[:1]]
        self.summary = " ".join([taken, *stop, *refusals, *sharing.warnings(layers.engine)])

    def _replace_first_that_converts(
        self, parts: list[Part], example: Tensor, choice: EngineChoice
    ) -> tuple[Part, SharedPart, list[str]]:
        """Put a graph in the place of a part. Return that part, its stand-in, and why the ones before it failed."""
        frames, refusals = other_frames(example, 3), list[str]()
        expected = outputs_of(self.model, frames)
        for part in parts:
            module = self.model.get_submodule(part.name)
            shared, own_forward = SharedPart(module, choice), module.forward
            try:
                shared.version_for(part.call)
                # A model whose compiled operators cannot read a deferred map gets a second try without deferring.
                for defers in (True, False):
                    module.forward = own_forward
                    self.model(example.clone())  # so that whatever it keeps is as it was before `expected`
                    module.forward, shared.defers = shared, defers
                    if gives(self.model, frames, expected):
                        break
                else:
                    raise Untraceable("with its graph the model gives other outputs, so it may keep a state")
            except Untraceable as error:
                module.forward = own_forward
                refusals.append(f"Could not convert {part.title}: {error}.")
            else:
                module.register_load_state_dict_post_hook(shared.forget)
                return part, shared, refusals
        raise UserError(" ".join(["no part of the model can be converted.", *refusals]))

    @torch.no_grad()
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Take what the model takes, with the frames in their order, and return what it returns."""
        outputs = self.model(*args, **kwargs)
        return tree_map(computed, outputs) if tree_any_only(Deferred, lambda _: True, outputs) else outputs

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, since the shared layers are frozen."""
        return self

    def extra_repr(self) -> str:
        """Say which part is shared."""
        return self.summary


def _seconds(network: Callable[[Tensor], Any], frames: Tensor) -> float:
    def run() -> None:
        network(frames.clone())
        if frames.is_cuda:
            torch.cuda.synchronize(frames.device)

    return min(timeit.repeat(run, number=1, repeat=2))
