"""The SCNN: N frames become one canonical form, and each frame's features are unmixed from the result."""

from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from scnn.canonical.extraction import cosine_sources, find_sources, onto
from scnn.canonical.form import Canonical, widen
from scnn.errors import Incompatible, require_choice, require_range
from scnn.network.linear import convolution_layer
from scnn.network.registry import NORMS, RULES
from scnn.schemes.base import Scheme
from scnn.schemes.change import GAIN, INPUTS, form_with_change, joined, mean_of, widen_first_convolution
from scnn.schemes.encoder import KernelEncoding, Planes
from scnn.schemes.sampling import Sampling

LONGEST_SNIPPET = 256
BASES = ("ica", "cosine")


class Snippet(Scheme):
    """An SCNN with m sources for N frames, or with `m=None` the per-frame network.

    The arguments are the config's `scnn.*` keys and `input`. `ica` rotates the sources in training.
    """

    spreads_linearly = True

    def __init__(
        self,
        m: int | None = 8,
        N: int = 16,
        rule: str = "moments",
        norm: str = "batch",
        ica: bool = True,
        basis: str = "ica",
        input: str = "rgb",
    ) -> None:
        super().__init__()
        require_choice("scnn.rule", rule, RULES)
        require_choice("scnn.norm", norm, NORMS)
        require_choice("scnn.basis", basis, BASES)
        require_choice("input", input, INPUTS)
        require_range("scnn.N", N, 2, LONGEST_SNIPPET)
        self.N, self.ica, self.basis, self.input = N, ica, basis, input
        self.pretrains = norm == "batch"  # Eq. 14 has no per-frame form
        if m is None:
            self.span = 1 if input == "rgb" else N
            self.unused_arguments = ("rule", "norm", "ica", "basis", *(["N"] if self.span == 1 else []))
            return
        if not 1 <= m < N:
            raise Incompatible(f"scnn.m must be from 1 to N - 1 = {N - 1}, or null for the per-frame network, not {m}")
        if norm == "paper" and not ica:
            raise Incompatible("scnn.norm=paper depends on the sources' rotation, so it needs scnn.ica=true")
        self.m, self.span, self.rule, self.norm = m, N, rule, norm
        self.finds_sources = basis == "ica"
        planes = m + 2 if rule == "moments" else m + 1
        self.ceiling = N / planes

    @property
    @override
    def sampling(self) -> Sampling:
        return Sampling(
            example_frames=1 if self.m is None else self.span,
            pretrains=self.pretrains,
            is_per_frame=self.m is None,
            source_count=self.m or 0,
            background_frames=self.span if self.input == "change" else 0,
            find_sources=self._training_sources if self.finds_sources else None,
        )

    @property
    @override
    def kernel_encoding(self) -> KernelEncoding:  # type: ignore[override]
        fixed_sources = cosine_sources(self.span, self.m) if self.m and not self.finds_sources else None
        return KernelEncoding(change_gain=GAIN if self.input == "change" else 0, fixed_sources=fixed_sources)

    def _sources_for(self, frame_count: int) -> int:
        """A snippet that is too short for m gets as many sources as it can have."""
        return min(self.m or 0, frame_count - 1)

    def _training_sources(self, frames: Tensor, seed: int) -> Tensor:
        return find_sources(frames, self._sources_for(frames.shape[1]), ica=self.ica, seed=seed)

    @override
    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        if self.input == "change":
            widen_first_convolution(backbone, 3)
        return shape

    @override
    def encode(
        self,
        frames: Tensor,
        scale: Tensor,
        shift: Tensor,
        background: Tensor | None = None,
        sources: Tensor | None = None,
    ) -> Planes:
        frame_count = frames.shape[1]
        m = self._sources_for(frame_count)
        if m == 0 and self.norm == "batch":
            frames = frames * scale + shift
            if self.input == "change":
                mean = mean_of(frames) if background is None else background * scale + shift
                frames = joined(frames, GAIN * (frames - mean))
            return frames.flatten(0, 1)
        if m == 0:
            return self.encode_form(Canonical.constant(widen(frames[:, 0])), scale, shift)
        if self.basis == "cosine":
            sources = cosine_sources(frame_count, m, frames.device)[None]
        elif sources is None:  # only Eq. 14 can tell a rotation of the sources
            sources = find_sources(frames, m, ica=self.norm == "paper")
        return self.encode_form(onto(frames, sources, with_noise=self.rule == "moments"), scale, shift)

    @override
    def encode_form(self, form: Canonical, scale: Tensor, shift: Tensor) -> Canonical:
        form = form.affine(scale, shift)
        return form_with_change(form) if self.input == "change" else form

    @override
    def spread(self, features: Planes, first: nn.Module) -> Tensor:
        if not isinstance(features, Canonical):
            return first(features)
        if type(first) is nn.Conv2d:  # cheaper on the planes than on the frames
            noiseless = Canonical(features.mean, features.sens, None, features.sources)
            return convolution_layer(first, noiseless).unmix().flatten(0, 1)
        return first(features.unmix().flatten(0, 1))

    @override
    def shortened(self, span: int) -> dict[str, Any]:
        if span == 1:
            return {"m": None}
        return {"m": self._sources_for(span) or None, "N": span}

    @override
    def describe(self) -> dict[str, Any]:
        return super().describe() | {"N": self.N, "basis": self.basis if self.m else None}
