"""The kernels as operations on tensors."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from scnn.canonical.extraction import principal_sources
from scnn.canonical.form import Canonical
from scnn.engine import native
from scnn.engine.hardware import vector_lanes

if TYPE_CHECKING:
    from scnn.engine.int8 import Quantisation

REGISTER_FRAMES = 32  # the kernels hold one value for each frame in registers
WORDS_PER_GRAM_THREAD = 16
MOST_LANES = 16  # of a vector, under AVX-512


def colours_in_turn(values: Tensor) -> Tensor:
    """Repeat a value for each colour as R, G, B, R, G, ..., so that a kernel can load a vector from any colour on."""
    return values.flatten().repeat(MOST_LANES)


class Packed(Canonical):
    """A form whose mean and sensitivities are one channels-last batch, so one convolution takes them all."""

    def __init__(self, planes: Tensor, noise_var: Tensor | None, sources: Tensor) -> None:
        self.planes, self.noise_var, self.sources = planes, noise_var, sources  # planes are [B * (1 + m), C, H, W]

    @cached_property
    def mean(self) -> Tensor:  # type: ignore[override]
        """A view of each snippet's first plane."""
        return self.planes.unflatten(0, (len(self.require_sources()), -1))[:, 0]

    @cached_property
    def sens(self) -> Tensor:  # type: ignore[override]
        """A view of each snippet's other planes."""
        return self.planes.unflatten(0, (len(self.require_sources()), -1))[:, 1:]

    @classmethod
    def of(cls, form: Canonical) -> "Packed":
        """Pack a form, unless it is packed already."""
        if isinstance(form, Packed):
            return form
        planes = channels_last(torch.cat([form.mean.unsqueeze(1), form.sens], 1).flatten(0, 1))
        return cls(
            planes,
            None if form.noise_var is None else channels_last(form.noise_var),
            form.require_sources().float().contiguous(),
        )


def as_triangular(sources: Tensor) -> Tensor:
    """Rotate white sources [B, N, m] so that they are zero above the diagonal.

    A rotation changes no frame under the projection rule, and the zeros spare the kernels up to half of the unmixing.
    """
    return torch.linalg.qr(sources.mT, mode="r").R.mT.contiguous()


def channels_last(images: Tensor) -> Tensor:
    """Lay images [B, C, H, W] out with the channels last in memory."""
    return images.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Kernels:
    """The kernels for one detector. The per-frame network is a span of 1 with no sources."""

    span: int
    m: int
    moments: bool
    device: torch.device
    dtype: torch.dtype
    cache: Path
    triangular: bool = False  # a promise that all sources come from `as_triangular`

    def lanes(self, values: int) -> int:
        """Choose how many of some adjacent values one item of a kernel takes."""
        if self.device.type == "cpu":
            return math.gcd(values, vector_lanes())
        if self.m == 0:
            return math.gcd(values, 16 // self.dtype.itemsize)
        return math.gcd(values, 4 if self.m <= 4 else 2)

    def kernel(self, name: str, **given: int) -> native.Kernel:
        """Return the kernel of this file, with the detector's constants and those given."""
        constants = {"SPAN": self.span, "SOURCES": self.m, "MOMENTS": self.moments, "LANES": 2, "THREADS": 128}
        constants |= {"RESIDENT": 4, "BFLOAT16": self.dtype == torch.bfloat16, "TRIANGULAR": self.triangular, **given}
        return native.kernel(name, tuple(constants.items()), self.device, self.cache / "kernels")

    def images(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Allocate channels-last images."""
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device, memory_format=torch.channels_last)

    def sources(self, frames: Tensor) -> Tensor:
        """Find the principal sources [B, N, m] of contiguous uint8 frames [B, N, H, W, 3]."""
        snippets = len(frames)
        gram = torch.zeros(snippets, self.span, self.span, dtype=torch.float64, device=self.device)
        items = max(1, frames.shape[2:].numel() // (4 * WORDS_PER_GRAM_THREAD))
        arguments = native.pack(*frames.shape[2:], input=frames, output=gram)
        self.kernel(f"gram_{self.device.type}")(arguments, snippets, items)
        if self.device.type == "cpu":
            return principal_sources(gram, self.m).float().contiguous()
        sources = torch.empty(snippets, self.span, self.m, device=self.device)
        entries = (self.span + self.span % 2) ** 2
        self.kernel("sources_cuda", THREADS=entries)(native.pack(input=gram, output=sources), snippets, entries)
        return sources

    def planes(
        self, frames: Tensor, sources: Tensor | None, scale: Tensor, shift: Tensor, int8: "Quantisation | None" = None
    ) -> tuple[Tensor, Tensor | None]:
        """Project such frames onto their sources. Return the normalised planes, and the noise under `moments`."""
        snippets, _, height, width, colours = frames.shape
        planes = self.images(snippets * (1 + self.m), colours, height, width, dtype=torch.uint8 if int8 else None)
        noise = self.images(snippets, colours, height, width) if self.moments else None
        lanes = self.lanes(height * width)
        unread = (0, 0, 0, 0)
        arguments = native.pack(
            *frames.shape[2:],
            quantisations=(*unread, *unread, *(int8 or unread)),  # the input's, the residual's and the output's
            input=frames,
            sources=sources,
            scale=scale,
            shift=shift,
            output=planes,
            output_noise=noise,
        )
        kernel = self.kernel("planes", LANES=lanes, INT8_OUTPUT=int8 is not None)
        kernel(arguments, snippets, height * width * colours // lanes)
        return planes, noise

    def change(self, frames: Tensor, stack: int, gain: int, scale: Tensor, shift: Tensor) -> Tensor:
        """Compute the planes of `input=change` on a CPU, with `stack` frames to a pass or else one."""
        snippets, span, height, width, _ = frames.shape
        planes = self.images(snippets * span // (stack or 1), 3 + (stack or 3), height, width)
        arguments = native.pack(height, width, input=frames, scale=scale, shift=shift, output=planes)
        kernel = self.kernel("change_cpu", SPAN=span, STACK=stack, GAIN=gain, LANES=self.lanes(width))
        kernel(arguments, snippets, height)
        return planes
