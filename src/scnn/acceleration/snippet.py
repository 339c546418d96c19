"""`scheme="snippet"` for a user's model: its layers run as an SCNN, under the projection rule."""

from dataclasses import dataclass

from torch import Tensor
from typing_extensions import override

from scnn.acceleration.layers import Layers, RunSnippet, Sharing
from scnn.canonical.extraction import find_sources, onto
from scnn.engine.pipelines import cast, unmixed
from scnn.errors import UserError


@dataclass(frozen=True)
class SnippetSharing(Sharing):
    """An SCNN with m sources for N frames. With `m=None`, every whole frame runs on the engine's kernels."""

    m: int | None = 8
    N: int = 16

    def __post_init__(self) -> None:
        if self.m is not None and not (type(self.m) is int and 1 <= self.m < self.N):
            raise UserError(f"m must be from 1 to N - 1 = {self.N - 1}, or None for whole frames, not {self.m!r}")

    @override
    def runner(self, layers: Layers) -> RunSnippet:
        if (m := self.m) is None:
            return layers.dense
        network = layers.in_engine(self.N, m)

        def run(images: Tensor) -> list[Tensor]:
            if len(images) < self.N:  # the kernels are compiled for N frames
                return layers.dense(images)
            form = onto(images[None], find_sources(images[None], m), with_noise=False)
            return [unmixed(output) for output in network(cast(form, layers.engine.dtype))]

        return layers.checked(run, self.N)
