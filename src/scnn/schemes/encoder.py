"""The first part of a scheme: from frames to the backbone's input, and from its output back to frames."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.schemes.motion import MotionTest

Planes = Tensor | Canonical  # what goes through a backbone: a batch of images, or their canonical form


class KernelEncoding(NamedTuple):
    """What an encoder computes, in the terms in which the engine's kernels can do it faster."""

    change_gain: int = 0  # if not 0, the frames' differences from their mean are added as channels, with this gain
    stacked_frames: int = 0  # if not 0, so many frames' grey differences share one image
    fixed_sources: Tensor | None = None  # [N, m], in place of those found in each snippet


class Encoder(nn.Module):
    """As it stands, it shares nothing: each frame is one image. Pixels run from 0 to 255."""

    span = 1  # the snippet length: the adjacent frames that are detected together
    input = "rgb"

    # An encoder of canonical forms sets these.
    m: int | None = None
    rule: str | None = None
    norm = "batch"
    finds_sources = False  # in each snippet, which an exported model cannot do

    motion: MotionTest | None = None  # set by an encoder whose network computes only where a snippet moves

    # These say what `encode` and `spread` do, so a subclass that overrides the method loses the claim.
    kernel_encoding: KernelEncoding | None = KernelEncoding()
    spreads_linearly = True  # which lets the engine run the head's first layer with the backbone

    def __init_subclass__(cls) -> None:
        if "encode" in vars(cls) and "kernel_encoding" not in vars(cls):
            cls.kernel_encoding = None
        if "spread" in vars(cls) and "spreads_linearly" not in vars(cls):
            cls.spreads_linearly = False

    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        """Change the backbone in place, or add layers, given its output's [C, H, W]. Return the head's [C, H, W]."""
        return shape

    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor) -> Planes:
        """Turn snippets [B, n, 3, H, W] into the backbone's input, normalised as `scale * pixels + shift`.

        A short clip has n < span. Training adds the keywords `background` and `sources`, if `Sampling` asks for them.
        """
        return frames.flatten(0, 1) * scale + shift

    def encode_form(self, form: Canonical, scale: Tensor, shift: Tensor) -> Canonical:
        """Do what is left of `encode` for snippets whose form is already extracted."""
        return form.affine(scale, shift)

    def through(self, network: Callable[[Tensor], Tensor], planes: Any) -> Any:
        """Run the backbone on what `encode` gave, unless that is a canonical form."""
        return network(planes)

    def spread(self, features: Any, first: nn.Module) -> Tensor:
        """Unmix the backbone's output into a map for each frame [B * n, C, H, W], and apply the head's `first` layer.

        A snippet may get more maps than it has frames; its first n count.
        """
        return first(features)
