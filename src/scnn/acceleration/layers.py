"""A model's convolutional layers, and the interface of the ways to run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor, fx

from scnn.engine.engine import Engine
from scnn.engine.folding import fold
from scnn.engine.fusion import fuse
from scnn.engine.operations import Kernels
from scnn.engine.pipelines import runnable
from scnn.engine.runner import require_close
from scnn.engine.sparse.table import materialise

RunSnippet = Callable[[Tensor], list[Tensor]]  # from float32 images [n, 3, H, W] to the layers' outputs [n, ...]


class Layers:
    """The layers for images of one size, with the engine that is to run them. The example is one such image."""

    def __init__(self, graph: fx.GraphModule, example: Tensor, engine: Engine) -> None:
        self.graph, self.example, self.engine = graph, example.float(), engine
        self.expected: list[Tensor] = graph(example.clone())  # in the model's own dtype

    def kernels(self, span: int = 1, m: int = 0) -> Kernels:
        """Return the kernels for forms of `span` frames with m sources, or by default for ordinary images."""
        return Kernels(span, m, False, self.engine.device, self.engine.dtype, self.engine.cache)

    def folded(self, rule: str | None = None) -> fx.GraphModule:
        """Return a copy of the graph that is ready to be rewritten."""
        return fold(self.graph, rule, self.example)

    def in_engine(self, span: int = 1, m: int = 0) -> Callable[[Any], list[Any]]:
        """Return the engine's version of the layers: for forms under the projection rule, or for ordinary images."""
        rule = "projection" if m else None
        graph = self.folded(rule)
        if self.engine.name == "kernels":
            graph, _ = fuse(graph, self.kernels(span, m), self.example, {}, in_library=True)
        return runnable(graph.to(self.engine.dtype), rule)

    @cached_property
    def dense(self) -> RunSnippet:
        """The layers on every whole frame."""
        network = self.in_engine()
        return self.checked(lambda images: network(images.to(self.engine.dtype)), span=1)

    def checked(self, run: RunSnippet, span: int) -> RunSnippet:
        """Refuse a version that differs from the layers on a snippet in which nothing moves, and else return it."""
        for found, expected in zip(run(self.example.repeat(span, 1, 1, 1)), self.expected, strict=True):
            require_close(materialise(found)[-1:], expected, self.engine.dtype)
        return run


class Sharing(ABC):
    """How the frames of a snippet share the work of some layers. A subclass is a frozen dataclass of its settings."""

    N: int  # the frames of a snippet

    @abstractmethod
    def runner(self, layers: Layers) -> RunSnippet:
        """Return what runs the layers on a snippet of at most N frames."""

    def warnings(self, engine: Engine) -> list[str]:
        """Return a sentence for each thing that a user should know of it in this engine."""
        return []
