"""The SCNN: N frames become one canonical form, and each frame's features are unmixed from the result."""

from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.extraction import cosine_sources, extract_up_to, onto
from scnn.canonical.form import Canonical
from scnn.errors import UserError, require_choice, require_range
from scnn.network.linear import convolution_layer
from scnn.network.registry import NORMS, RULES
from scnn.schemes.base import Planes, Scheme
from scnn.schemes.change import GAIN, INPUTS, form_with_change, joined, mean_of, widen_first_convolution

LONGEST_SNIPPET = 256
BASES = ("ica", "cosine")


class Snippet(Scheme):
    """`m=None` is the per-frame network. `ica` rotates the sources in training."""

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
        self.starts_per_frame = norm == "batch"  # Eq. 14 has no per-frame form
        if m is None:
            self.is_per_frame, self.span = True, 1 if input == "rgb" else N
            return
        if not 1 <= m < N:
            raise UserError(f"scnn.m must be from 1 to N - 1 = {N - 1}, or null for the per-frame network, not {m}")
        if norm == "paper" and not ica:
            raise UserError("scnn.norm=paper depends on the sources' rotation, so it needs scnn.ica=true")
        self.m, self.span, self.rule, self.norm = m, N, rule, norm
        self.ceiling, self.takes_plain_frames = N / (m + (2 if rule == "moments" else 1)), basis == "cosine"

    @property
    def lesson(self) -> int:
        return 1 if self.m is None else self.span

    def adapt(self, backbone: nn.Module, shape: torch.Size) -> torch.Size:
        if self.input == "change":
            widen_first_convolution(backbone, 3)
        return shape

    def encode(
        self, frames: Tensor, scale: Tensor, shift: Tensor, seed: int | None = None, background: Tensor | None = None
    ) -> Planes:
        count = frames.shape[1]
        if self.m is None or (count == 1 and self.starts_per_frame):
            frames = frames * scale + shift
            if self.input == "change":
                mean = mean_of(frames) if background is None else background * scale + shift
                frames = joined(frames, GAIN * (frames - mean))
            return frames.flatten(0, 1)
        if self.basis == "cosine" and count > 1:
            form = onto(frames, cosine_sources(count, min(self.m, count - 1)).to(frames.device)[None])
        else:
            rotated = self.norm == "paper" if seed is None else self.ica
            form = extract_up_to(frames, self.m, ica=rotated, seed=seed or 0)
        form = form.affine(scale, shift)
        return form_with_change(form) if self.input == "change" else form

    def spread(self, features: Planes, first: nn.Module) -> Tensor:
        if not isinstance(features, Canonical):
            return first(features)
        if type(first) is nn.Conv2d:
            noiseless = Canonical(features.mean, features.sens, None, features.sources)
            return convolution_layer(first, noiseless).unmix().flatten(0, 1)
        return first(features.unmix().flatten(0, 1))

    def shortened(self, span: int) -> dict[str, Any]:
        return {"m": None if span == 1 or self.m is None else min(self.m, span - 1)} | ({"N": span} if span > 1 else {})

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"N": self.N, "basis": self.m and self.basis}
