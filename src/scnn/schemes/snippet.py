"""The SCNN: N frames become one canonical form, and each frame's features are unmixed from the result."""

from typing import Any

from torch import Tensor, nn

from scnn.canonical.extraction import extract_up_to
from scnn.canonical.form import Canonical
from scnn.errors import UserError, require_choice, require_range
from scnn.network.linear import convolution_layer
from scnn.network.registry import NORMS, RULES
from scnn.schemes.base import Planes, Scheme

LONGEST_SNIPPET = 256


class Snippet(Scheme):
    """`m=None` is the per-frame network. `ica` rotates the sources in training."""

    def __init__(
        self, m: int | None = 8, N: int = 16, rule: str = "moments", norm: str = "batch", ica: bool = True
    ) -> None:
        super().__init__()
        require_choice("scnn.rule", rule, RULES)
        require_choice("scnn.norm", norm, NORMS)
        require_range("scnn.N", N, 2, LONGEST_SNIPPET)
        self.N, self.ica = N, ica
        self.starts_per_frame = norm == "batch"  # Eq. 14 has no per-frame form
        if m is None:
            return
        if not 1 <= m < N:
            raise UserError(f"scnn.m must be from 1 to N - 1 = {N - 1}, or null for the per-frame network, not {m}")
        if norm == "paper" and not ica:
            raise UserError("scnn.norm=paper depends on the sources' rotation, so it needs scnn.ica=true")
        self.m, self.span, self.rule, self.norm = m, N, rule, norm
        self.ceiling = N / (m + (2 if rule == "moments" else 1))

    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor, seed: int | None = None) -> Planes:
        if self.m is None or (frames.shape[1] == 1 and self.starts_per_frame):
            return super().encode(frames, scale, shift)
        rotated = self.norm == "paper" if seed is None else self.ica
        return extract_up_to(frames, self.m, ica=rotated, seed=seed or 0).affine(scale, shift)

    def spread(self, features: Planes, first: nn.Module) -> Tensor:
        if not isinstance(features, Canonical):
            return first(features)
        if type(first) is nn.Conv2d:
            noiseless = Canonical(features.mean, features.sens, None, features.sources)
            return convolution_layer(first, noiseless).unmix().flatten(0, 1)
        return first(features.unmix().flatten(0, 1))

    def shortened(self, span: int) -> dict[str, Any]:
        return {"m": None} if span == 1 or self.m is None else {"N": span, "m": min(self.m, span - 1)}

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"N": self.N}
