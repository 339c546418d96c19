"""The interface of a scheme."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.errors import UserError
from scnn.schemes.streaming import Detect, FrameLike, in_snippets

Planes = Tensor | Canonical  # what goes through a backbone: a batch of images, or their canonical form


class Scheme(nn.Module):
    """As it stands, the scheme that shares nothing: one pass for each frame. Pixels run from 0 to 255."""

    span = 1  # the adjacent frames that are detected together
    ceiling = 1.0  # the most that arithmetic allows as a speed-up over the per-frame network
    starts_per_frame = False  # whether the weights of the per-frame network are a start for it
    # A scheme that encodes canonical forms sets these.
    m: int | None = None
    rule: str | None = None
    norm = "batch"

    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        """Change the backbone in place, or add layers of its own. Returns the [C, H, W] that the head will get."""
        return shape

    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor, seed: int | None = None) -> Planes:
        """Snippets [B, n, 3, H, W] to the backbone's input, whose pixels are normalised as `scale * pixels + shift`.

        Only training gives a seed. A short clip has n < span.
        """
        return frames.flatten(0, 1) * scale + shift

    def spread(self, features: Any, first: nn.Module) -> Tensor:
        """The backbone's output to a map for each of the B * n frames, after the head's linear `first` layer."""
        return first(features)

    def stream(self, frames: Iterable[FrameLike], detect: Detect, batch: int) -> Iterator[tuple[FrameLike, Tensor]]:
        """Each frame with its detection, in order. `detect` takes up to `batch` snippets a call."""
        return in_snippets(frames, detect, self.span, batch)

    def shortened(self, span: int) -> dict[str, Any]:
        """The arguments that change for clips which have only `span` frames."""
        raise UserError(f"the scheme takes {self.span} frames at a time, and these clips give only {span}")

    def describe(self) -> dict[str, Any]:
        """Its fields in results."""
        return {"m": self.m, "N": self.span, "rule": self.rule, "norm": self.norm}
