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

from scnn.acceleration.layers import Sharing
from scnn.acceleration.parts import Part, candidates, parts_of
from scnn.acceleration.shared_part import EngineChoice, SharedPart
from scnn.acceleration.snippet import SnippetSharing
from scnn.acceleration.sparse import SparseSharing
from scnn.engine.folding import copy_of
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
        self.model, self.training = copy_of(model).eval().requires_grad_(False), False
        pair = example.detach()[[0, -1]]
        part, self.shared, refusals = self._first_that_converts(parts_of(self.model, pair), part_name, sharing, choice)
        version = self.shared.version_for(part.call)
        version.runner(sharing)

        layers = version.layers
        images = layers.example.to(layers.expected[0].dtype).repeat(len(pair), 1, 1, 1)
        self.part = part.name
        self.time_share = min(1.0, _seconds(layers.graph, images) / _seconds(self.model, pair))
        taken = f"Sharing the convolutional layers of {part.title}, which take {self.time_share:.0%} of the time."
        self.summary = " ".join([taken, *refusals, *version.notes[:1], *sharing.warnings(layers.engine)])
        self.model.get_submodule(part.name).forward = self.shared

    def _first_that_converts(
        self, parts: list[Part], name: str | None, sharing: Sharing, choice: EngineChoice
    ) -> tuple[Part, SharedPart, list[str]]:
        refusals: list[str] = []
        for part in candidates(parts, name):
            shared = SharedPart(self.model.get_submodule(part.name), sharing, choice)
            try:
                shared.version_for(part.call)
            except Untraceable as error:
                refusals.append(f"Not {part.title}: {error}.")
            else:
                return part, shared, refusals
        raise UserError(" ".join(["no part of the model can be converted.", *refusals]))

    @torch.no_grad()
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Take what the model takes, with the frames in their order, and return what it returns."""
        return self.model(*args, **kwargs)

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
