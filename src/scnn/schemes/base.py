"""The interface of a scheme."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.errors import UserError
from scnn.schemes.streaming import FrameLike, Passes, in_snippets
from scnn.targets import Description

Planes = Tensor | Canonical  # what goes through a backbone: a batch of images, or their canonical form
SNIPPET = "scnn.schemes.Snippet"


class Work(NamedTuple):
    """The multiplications of one pass through a backbone."""

    whole: float
    per_input_channel: float  # of its first convolution
    views: Mapping[str, float]  # those of each view's backbone, for one frame


class View(ABC):
    """A further network of a scheme, of the same backbone and head, that sees windows of the full-resolution frames."""

    side: int
    stride: int
    scheme: Description
    typical: Tensor  # targets as it sees them

    @abstractmethod
    def example(
        self, frames: Sequence[Any], targets: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Windows [n, side, side, 3] and their targets, of adjacent frames whose first has a target."""


class Scheme(nn.Module):
    """As it stands, the scheme that shares nothing: one pass for each frame. Pixels run from 0 to 255."""

    span = 1  # the adjacent frames that are detected together
    ceiling = 1.0  # the most that arithmetic allows as a speed-up over the per-frame network
    starts_per_frame = False  # whether the weights of the per-frame network are a start for it
    is_per_frame = False  # whether it is that network itself
    input = "rgb"
    takes_plain_frames = True  # whether `encode` is arithmetic that can be exported and cropped
    candidates = 0  # how many of them its stream wants for each frame, in place of one detection
    views: Mapping[str, View] = {}

    # A scheme that encodes canonical forms sets these.
    m: int | None = None
    rule: str | None = None
    norm = "batch"

    @property
    def lesson(self) -> int:
        """The adjacent frames that one training example answers for."""
        return self.span

    @property
    def reach(self) -> int:
        """The adjacent frames that it needs, to run as it says."""
        return self.span

    @property
    def delay(self) -> int:
        """The most frames that an answer waits for."""
        return self.span - 1

    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        """Change the backbone in place, or add layers of its own. Returns the [C, H, W] that the head will get."""
        return shape

    def encode(
        self, frames: Tensor, scale: Tensor, shift: Tensor, seed: int | None = None, background: Tensor | None = None
    ) -> Planes:
        """Snippets [B, n, 3, H, W] to the backbone's input, whose pixels are normalised as `scale * pixels + shift`.

        A short clip has n < span. Only training gives a seed and, for `input=change`, the whole snippet's mean as
        `background` [B, 1, 3, H, W].
        """
        return frames.flatten(0, 1) * scale + shift

    def spread(self, features: Any, first: nn.Module) -> Tensor:
        """The backbone's output to a map for each of the B * n frames, after the head's linear `first` layer.

        A snippet may get more maps than it has frames; its first n count.
        """
        return first(features)

    def stream(self, frames: Iterable[FrameLike], passes: Passes) -> Iterator[tuple[FrameLike, Tensor]]:
        """Each frame with its detection, in order."""
        return in_snippets(frames, passes, self.span)

    def ceiling_for(self, work: Callable[[], Work]) -> float:
        """`ceiling`, for a scheme in which it depends on the backbone."""
        return self.ceiling

    def twin(self) -> Description:
        """The scheme of its whole-frame network on every frame."""
        return {"_target_": SNIPPET, "m": None} | ({"N": self.span, "input": self.input} if self.input != "rgb" else {})

    def stage(self) -> Description:
        """The scheme that is trained first, on unrelated frames. It has the same weights."""
        return self.twin()

    def shortened(self, span: int) -> dict[str, Any]:
        """The arguments that change for clips which have only `span` frames."""
        raise UserError(f"the scheme takes {self.reach} frames at a time, and these clips give only {span}")

    def describe(self) -> dict[str, Any]:
        """Its fields in results."""
        return {"m": self.m, "N": self.span, "rule": self.rule, "norm": self.norm, "input": self.input}
