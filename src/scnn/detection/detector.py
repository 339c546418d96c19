"""The detector: frames, form, backbone, unmix, head, boxes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.extraction import extract_up_to
from scnn.canonical.form import Canonical
from scnn.detection.heads import GridHead, Head, SingleCellHead
from scnn.errors import UserError
from scnn.network.building import build_network, feature_extractor
from scnn.network.convert import StatisticalNetwork, convert
from scnn.network.linear import convolution_layer
from scnn.network.registry import NORMS, RULES, require_choice
from scnn.network.weights import load_pretrained

HEADS = ("single_cell", "grid")
LONGEST_SPAN = 256


@dataclass(frozen=True)
class DetectorSpec:
    """All that is needed to build a detector, in plain values."""

    backbone: dict[str, Any]
    height: int
    width: int
    m: int | None = 8
    N: int = 16
    rule: str = "moments"
    norm: str = "batch"
    head: str = "single_cell"
    hidden: int = 256
    anchors: int = 5
    softplus_beta: float = 1.0
    stride: int | None = None
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.25, 0.25, 0.25)

    def __post_init__(self) -> None:
        require_choice("scnn.rule", self.rule, RULES)
        require_choice("scnn.norm", self.norm, NORMS)
        require_choice("head", self.head, HEADS)
        if not 2 <= self.N <= LONGEST_SPAN:
            raise UserError(f"scnn.N must be from 2 to {LONGEST_SPAN}, not {self.N}")
        if self.m is not None and not 1 <= self.m < self.N:
            raise UserError(
                f"scnn.m must be from 1 to N - 1 = {self.N - 1}, or null for the per-frame network, not {self.m}"
            )
        if len(self.pixel_mean) != 3 or len(self.pixel_std) != 3 or min(self.pixel_std) <= 0:
            raise UserError("backbone.mean and backbone.std take three numbers each, and std must be positive")

    @property
    def span(self) -> int:
        """The frames that are detected together."""
        return 1 if self.m is None else self.N

    @property
    def twin(self) -> "DetectorSpec":
        """The same network run per frame, whatever this one's N, rule and norm."""
        return replace(self, m=None, N=16, rule="moments", norm="batch")

    @property
    def ceiling(self) -> float:
        """The most that arithmetic allows as a speed-up over the per-frame network."""
        return 1.0 if self.m is None else self.N / (self.m + (2 if self.rule == "moments" else 1))


class Detector(nn.Module):
    """Pixels run from 0 to 255. Detectors that differ only in m, N or rule have the same state dict."""

    pixel_scale: Tensor
    pixel_shift: Tensor
    statistical: StatisticalNetwork

    def __init__(self, spec: DetectorSpec, *, trust: bool = True, pretrained: Path | None = None) -> None:
        super().__init__()
        self.spec = spec
        network = build_network(spec.backbone, trust=trust)
        if pretrained is not None:
            load_pretrained(network, pretrained)
        self.backbone, shape = feature_extractor(network, (spec.height, spec.width), spec.stride)
        self.head: Head = (
            GridHead(shape, spec.hidden)
            if spec.head == "grid"
            else SingleCellHead(shape, spec.hidden, spec.anchors, spec.softplus_beta)
        )
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (spec.pixel_mean, spec.pixel_std))
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)
        rule, norm = ("projection", "batch") if spec.m is None else (spec.rule, spec.norm)
        # Kept out of the module tree: it is a second view of the backbone's layers.
        self.__dict__["statistical"] = convert(self.backbone, rule, norm)
        self.synchronised = False
        self.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]

    def synchronise_statistics(self) -> None:
        self.statistical.synchronise_statistics()
        self.synchronised = True

    def extract(self, frames: Tensor) -> Canonical:
        assert self.spec.m is not None
        return extract_up_to(frames, self.spec.m, ica=self.spec.norm == "paper")

    def features(self, inputs: Tensor | Canonical) -> Tensor | Canonical:
        """The backbone's output for a form, or for each of the frames [B, N, 3, H, W]."""
        if isinstance(inputs, Canonical):
            return self.statistical(inputs.affine(self.pixel_scale, self.pixel_shift))
        frames = inputs.flatten(0, 1) * self.pixel_scale + self.pixel_shift
        if self.synchronised and self.training:
            # torch's own synchronised batch norm runs on GPUs only. A form without sources is just the frames.
            return self.statistical(Canonical.constant(frames)).mean
        return self.backbone(frames)

    def raw(self, features: Tensor | Canonical) -> Tensor:
        """The head's output for each of the B * N frames."""
        if not isinstance(features, Canonical):
            return self.head.finish(self.head.first(features))
        noiseless = Canonical(features.mean, features.sens, None, features.sources)
        return self.head.finish(convolution_layer(self.head.first, noiseless).unmix().flatten(0, 1))

    def forward(self, frames: Tensor) -> Tensor:
        """Snippets [B, N, 3, H, W] to [B, N, 5]: centre x, centre y, width, height and confidence."""
        inputs = frames if self.spec.m is None else self.extract(frames)
        return self.head.detect(self.raw(self.features(inputs))).unflatten(0, frames.shape[:2])

    def variant(self, **changes: Any) -> "Detector":
        """A copy with another m, N or rule, and these weights."""
        other = Detector(replace(self.spec, **changes))
        other.load_state_dict(self.state_dict())
        return other.to(self.pixel_scale.device).train(self.training)
