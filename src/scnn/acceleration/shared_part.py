"""One module of a model, with its convolutional layers run on whole snippets."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_unflatten

from scnn.acceleration.layers import Layers, RunSnippet, Sharing
from scnn.acceleration.parts import PartCall
from scnn.acceleration.splitting import split
from scnn.engine.engine import Engine
from scnn.engine.folding import copy_of
from scnn.engine.runner import LARGEST_ERROR, relative_error
from scnn.engine.sparse.table import copy_last_maps
from scnn.errors import UserError, require_choice
from scnn.network.constants import fold_constants
from scnn.network.tracing import Untraceable, trace


@dataclass(frozen=True)
class EngineChoice:
    """The engine that was asked for. A `precision` of None is that of the frames."""

    name: str
    precision: str | None
    cache: Path

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ("auto", "compiled", "eager"))
        if self.precision is not None:
            require_choice("precision", self.precision, ("auto", "float32", "bfloat16"))

    def for_frames(self, frames: Tensor) -> Engine:
        """Return the engine for frames of this device and dtype."""
        precision = self.precision or ("bfloat16" if frames.dtype == torch.bfloat16 else "float32")
        return Engine(self.name, frames.device, precision, self.cache)


class _OnFrames(nn.Module):
    """A module as a function of the frames alone. Its other arguments are those of one call."""

    def __init__(self, network: nn.Module, call: PartCall) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, frames: Tensor) -> Any:
        args, kwargs = self.call.with_frames(frames)
        return self.network.forward(*args, **kwargs)  # its hooks have run by now


def _trace_around_failures(
    module: nn.Module, call: PartCall, example: Tensor
) -> tuple[fx.GraphModule, list[nn.Module], list[str]]:
    """Trace a module, and keep each layer that cannot be traced as one call. Return those layers, and the reasons."""
    names, notes = list[str](), list[str]()
    while True:
        wrapped = _OnFrames(copy_of(module), call)  # a fresh copy, since a module may keep what passes through it
        opaque = [wrapped.get_submodule(name) for name in names]
        try:
            return trace(wrapped, training=False, example=example, opaque=opaque), opaque, notes
        except Untraceable as error:
            reason = str(error).replace(_OnFrames.__name__, type(module).__name__)
            if error.layer is None or error.layer in opaque:
                raise Untraceable(reason) from error
            names.append(next(name for name, layer in wrapped.named_modules() if layer is error.layer))
            notes.append(f"A layer stays as it is, with all after it: {reason}.")


class Specialised:
    """A module's graph for frames of one size, and for one value of its other arguments. It checks itself."""

    def __init__(self, module: nn.Module, call: PartCall, frames: Tensor, choice: EngineChoice) -> None:
        pair = torch.stack([frames[0], frames[-1].flip(1, 2)])
        traced, opaque, self.notes = _trace_around_failures(module, call, pair)
        fold_constants(traced, pair)
        self.structure, (graph, self.rest) = traced.meta["structure"], split(traced, pair, opaque)
        self.runners: dict[Sharing, RunSnippet] = {}

        def run_one_by_one(images: Tensor) -> list[Tensor]:
            self.layers = Layers(graph, images[:1].clone(), choice.for_frames(images))
            return [torch.cat(outputs) for outputs in zip(self.layers.expected, graph(images[1:]), strict=True)]

        found, expected = self.rest(run_one_by_one, pair.clone()), _OnFrames(module, call)(pair.clone())
        for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            if isinstance(theirs, Tensor) and not relative_error(ours, theirs) <= LARGEST_ERROR.get(theirs.dtype, 0.05):
                raise Untraceable(
                    f"the graph of {type(module).__name__} gives other outputs than the module. "
                    "It may mix the frames, draw random numbers or keep a state"
                )

    def runner(self, sharing: Sharing) -> RunSnippet:
        """Return what runs the layers on a snippet. It is built and checked when it is first asked for."""
        if sharing not in self.runners:
            with self.layers.engine.active():
                self.runners[sharing] = sharing.runner(self.layers)
        return self.runners[sharing]

    def __call__(self, frames: Tensor, sharing: Sharing) -> Any:
        """Return what the module would return."""
        outputs = self.rest(lambda images: self._run_layers(images, sharing), frames)
        return outputs if self.structure.is_leaf() else tree_unflatten(outputs, self.structure)

    def _run_layers(self, images: Tensor, sharing: Sharing) -> list[Tensor]:
        """Run one snippet after the other. The last one reaches back for a whole snippet, and gives its new frames."""
        run, count = self.runner(sharing), len(images)
        # They are contiguous, as the model's own would be, since the code that reads them may take views.
        outputs = [like.new_empty(count, *like.shape[1:]) for like in self.layers.expected]
        with self.layers.engine.active():
            for start in range(0, count, sharing.N):
                stop = min(start + sharing.N, count)
                snippet = images[max(0, stop - sharing.N) : stop].float()
                for output, maps in zip(outputs, run(snippet), strict=True):
                    copy_last_maps(maps, into=output[start:stop])
        return outputs


class SharedPart:
    """Stands in for a module's `forward`. Each new size of frames is traced and checked at its first use."""

    def __init__(self, module: nn.Module, sharing: Sharing, choice: EngineChoice) -> None:
        self.original = copy.copy(module)  # the same layers, with the `forward` that it has now
        self.sharing, self.choice = sharing, choice
        self.versions: dict[str, Specialised] = {}

    def version_for(self, call: PartCall) -> Specialised:
        """Return the graph that suits a call."""
        if (frames := call.frames) is None:
            raise UserError(f"{type(self.original).__name__} now gets other tensors than the frames [n, 3, H, W]")
        key = repr(call.with_frames((frames.shape[1:], frames.dtype, frames.device)))
        if key not in self.versions:
            self.versions[key] = Specialised(self.original, call, frames, self.choice)
        return self.versions[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Return what the module would return."""
        call = PartCall(args, kwargs)
        return self.version_for(call)(call.frames, self.sharing)  # type: ignore[arg-type]
