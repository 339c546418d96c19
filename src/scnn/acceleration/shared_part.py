"""One module of a model, with its convolutional layers run on whole snippets."""

import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_unflatten

from scnn.acceleration.checking import gives, is_watched, other_frames, outputs_of
from scnn.acceleration.deferred import Deferred, computed
from scnn.acceleration.layers import Layers, RunSnippet, Sharing
from scnn.acceleration.parts import PartCall
from scnn.acceleration.splitting import split
from scnn.engine.engine import Engine
from scnn.engine.folding import copy_of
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
        require_choice("engine", self.name, ("auto", "compiled", "kernels", "eager"))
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


def _trace_around_obstacles(
    module: nn.Module, call: PartCall, example: Tensor
) -> tuple[fx.GraphModule, list[nn.Module], list[str]]:
    """Trace a module. A layer that has hooks or cannot be traced stays one call: return those too, and the reasons."""
    names = [name for name, layer in module.named_modules() if name and is_watched(layer)]
    reasons = [f"'{name}' has a hook" for name in names]
    while True:
        copied = copy_of(module)  # each time, since a module may keep what passes through it
        opaque = [copied.get_submodule(name) for name in names]
        try:
            return trace(_OnFrames(copied, call), training=False, example=example, opaque=opaque), opaque, reasons
        except Untraceable as error:
            reasons.append(str(error).replace(_OnFrames.__name__, type(module).__name__))
            if error.layer is None or error.layer in opaque:
                raise Untraceable(reasons[-1]) from error
            names.append(next(name for name, layer in copied.named_modules() if layer is error.layer))


class TracedPart:
    """A module's graph for frames of one size, and for one value of its other arguments. It checks itself.

    `obstacles` say why some layers are not in the graph.
    """

    def __init__(self, module: nn.Module, call: PartCall, frames: Tensor, choice: EngineChoice) -> None:
        pair = other_frames(frames, 2)
        traced, opaque, self.obstacles = _trace_around_obstacles(module, call, pair)
        fold_constants(traced, pair)
        self.structure, (graph, self.rest) = traced.meta["structure"], split(traced, pair, opaque)
        self.runners: dict[Sharing, RunSnippet] = {}
        seen: list[Tensor] = []

        def run_one_by_one(images: Tensor) -> list[Tensor]:
            seen.extend(images.clone().split(1))
            return [torch.cat(outputs) for outputs in zip(*map(graph, images.split(1)), strict=True)]

        if not gives(partial(self.rest, run_one_by_one), pair, outputs_of(_OnFrames(module, call), pair)):
            raise Untraceable(
                f"the graph of {type(module).__name__} gives other outputs than the module. "
                "It may mix the frames, draw random numbers or keep a state"
            )
        self.layers = Layers(graph, seen[0], choice.for_frames(frames))

    def runner(self, sharing: Sharing) -> RunSnippet:
        """Return what runs the layers on a snippet. It is built and checked when it is first asked for."""
        if sharing not in self.runners:
            with self.layers.engine.active():
                self.runners[sharing] = sharing.runner(self.layers)
        return self.runners[sharing]

    def __call__(self, frames: Tensor, sharing: Sharing | None, defers: bool) -> Any:
        """Return what the module would return. Without a sharing, the graph runs as it was traced."""

        def run_layers(images: Tensor) -> list[Tensor]:
            maps = self._run_as_traced(images) if sharing is None else self._run_snippets(images, sharing)
            return maps if defers else list(map(computed, maps))

        outputs = self.rest(run_layers, frames)
        return outputs if self.structure.is_leaf() else tree_unflatten(outputs, self.structure)

    def _run_as_traced(self, images: Tensor) -> list[Tensor]:
        return [Deferred.of(maps, len(maps), maps.detach) for maps in self.layers.graph(images)]

    def _run_snippets(self, images: Tensor, sharing: Sharing) -> list[Tensor]:
        """Run one snippet after the other. The last one reaches back for a whole snippet."""
        run, count = self.runner(sharing), len(images)
        stops = [*range(sharing.N, count, sharing.N), count]
        with self.layers.engine.active():
            by_snippet = [run(images[max(0, stop - sharing.N) : stop].float()) for stop in stops]
        return [
            Deferred.of(like, count, partial(_joined, like, stops, maps))
            for like, *maps in zip(self.layers.expected, *by_snippet, strict=True)
        ]


def _joined(like: Tensor, stops: list[int], maps: list[Tensor]) -> Tensor:
    """Join the snippets' new frames. The result is contiguous, since the model's own code may take views of it."""
    output = like.new_empty(stops[-1], *like.shape[1:])
    for start, stop, of_snippet in zip([0, *stops], stops, maps, strict=False):
        copy_last_maps(of_snippet, into=output[start:stop])
    return output


class SharedPart:
    """Stands in for a module's `forward`. Each new size of frames is traced and checked at its first use."""

    def __init__(self, module: nn.Module, choice: EngineChoice) -> None:
        self.original = copy.copy(module)  # the same layers, with the `forward` that it has now
        self.choice = choice
        self.sharing: Sharing | None = None
        self.defers = True  # whether its maps are written out only when they are read
        self.versions: dict[str, TracedPart] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the graphs and their kernels out of a copy or a pickle, which builds its own."""
        return vars(self) | {"versions": {}}

    def forget(self, *_: Any) -> None:
        """Drop the graphs, which hold copies of the weights."""
        self.versions.clear()

    def version_for(self, call: PartCall) -> TracedPart:
        """Return the graph that suits a call."""
        if (frames := call.frames) is None:
            shapes = [list(value.shape) for value in tree_leaves(tuple(call)) if isinstance(value, Tensor)]
            raise UserError(
                f"the shared part expects one tensor of floating-point frames [n, 3, H, W], and got {shapes}"
            )
        key = repr(call.with_frames((frames.shape[1:], frames.dtype, frames.device)))
        if key not in self.versions:
            self.versions[key] = TracedPart(self.original, call, frames, self.choice)
        return self.versions[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Return what the module would return."""
        call = PartCall(args, kwargs)
        if call.frames is not None and len(call.frames) < 2:  # nothing to share, and a model may treat it apart
            return self.original.forward(*args, **kwargs)
        return self.version_for(call)(call.frames, self.sharing, self.defers)  # type: ignore[arg-type]
