"""A detector as three stages from uint8 snippets [B, N, H, W, 3] to detections, in several implementations."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from scnn.canonical.form import Canonical, mix
from scnn.detection.detector import Detector
from scnn.engine.fusion import fold, fuse
from scnn.engine.layers import Convolution, FormConvolution
from scnn.engine.operations import LONGEST_SPAN, Kernels, Packed
from scnn.network.convert import Program


@dataclass(frozen=True)
class Pipeline:
    extraction: Callable[[Tensor], Any]
    backbone: Callable[[Any], Any]
    head: Callable[[Any], Tensor]  # gives [B * N, 5]
    capturable: bool  # whether it can be a CUDA graph

    def __call__(self, frames: Tensor) -> Tensor:
        return self.head(self.backbone(self.extraction(frames))).unflatten(0, frames.shape[:2])


def plain(detector: Detector, dtype: torch.dtype) -> Pipeline:
    """The layers that training uses."""
    mixed = torch.autocast(detector.pixel_scale.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)

    def extraction(frames: Tensor) -> Tensor | Canonical:
        return frames.movedim(-1, 2) if detector.spec.m is None else detector.extract(frames.movedim(-1, 2))

    def head(features: Tensor | Canonical) -> Tensor:
        return detector.head.detect(detector.raw(features))

    return Pipeline(extraction, mixed(detector.features), mixed(head), capturable=False)


def has_fast_path(detector: Detector) -> bool:
    """Eq. 14 needs FastICA on the host and cannot be folded. The kernels read four pixels at a time."""
    spec = detector.spec
    return spec.height * spec.width % 4 == 0 and (spec.m is None or (spec.norm == "batch" and spec.N <= LONGEST_SPAN))


def fused(detector: Detector, dtype: torch.dtype, cache: Path, *, in_library: bool = True) -> Pipeline:
    spec, device = detector.spec, detector.pixel_scale.device
    rule = None if spec.m is None else spec.rule
    kernels = Kernels(spec.span, spec.m or 0, rule == "moments", device, dtype, cache / "kernels")
    example = torch.zeros(1, 3, spec.height, spec.width, device=device)
    traced = fuse(fold(detector.backbone, rule), kernels, example, in_library).to(dtype)
    scale, shift = (values.flatten().repeat(16) for values in (detector.pixel_scale, detector.pixel_shift))
    head = copy.deepcopy(detector.head).requires_grad_(False)
    first = head.first
    head.second = Convolution(head.second, head.second.weight, head.second.bias, dtype)  # type: ignore[assignment]
    if rule is None:
        convolution = Convolution(first, first.weight, first.bias, dtype)
        return Pipeline(
            lambda frames: kernels.planes(frames.flatten(0, 1).unsqueeze(1), None, scale, shift)[0],
            traced,
            lambda features: head.detect(head.finish(convolution(features))),
            capturable=True,
        )
    before_unmixing = FormConvolution(first, dtype, noise=False)
    assert first.bias is not None
    bias = first.bias.to(dtype).view(-1, 1, 1)

    def extraction(frames: Tensor) -> Packed:
        sources = kernels.sources(frames)
        return Packed(*kernels.planes(frames, sources, scale, shift), sources)

    def unmixed_head(features: Canonical) -> Tensor:
        form = before_unmixing(features)
        form.mean.add_(bias)
        basis = torch.nn.functional.pad(form.sources, (1, 0), value=1)
        hidden = mix(basis, form.planes.unflatten(0, (len(basis), -1)))
        return head.detect(head.finish(hidden.flatten(0, 1)))

    program = Program(traced, rule, "batch", traced.get_submodule("network"))
    return Pipeline(extraction, program, unmixed_head, capturable=True)


def folded(detector: Detector, dtype: torch.dtype) -> Pipeline:
    """The per-frame network in torch's own operations, with batch norm folded."""
    backbone = fold(detector.backbone, None).to(dtype)
    head = copy.deepcopy(detector.head).requires_grad_(False)
    head.first.to(dtype)
    head.second.to(dtype)
    scale, shift = detector.pixel_scale, detector.pixel_shift
    return Pipeline(
        lambda frames: torch.addcmul(shift, frames.flatten(0, 1).movedim(-1, 1), scale).to(dtype),
        backbone,
        lambda features: head.detect(head.finish(head.first(features))),
        capturable=True,
    )


def inductor(detector: Detector, dtype: torch.dtype, cache: Path) -> Pipeline:
    """The per-frame network as one graph under `torch.compile` with freezing."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str((cache / "inductor").resolve())
    stages = folded(detector, dtype)

    def whole(frames: Tensor) -> Tensor:
        return stages.head(stages.backbone(stages.extraction(frames)))

    # A code object of its own, or each backbone and batch size would count against one recompilation limit.
    whole.__code__ = whole.__code__.replace()
    compiled = torch.compile(whole, dynamic=False, fullgraph=True, options={"freezing": True})

    def run(frames: Tensor) -> Tensor:
        with torch._inductor.config.patch(freezing=True):  # dynamo reads the setting too, before the options apply
            return compiled(frames)

    return Pipeline(lambda frames: frames, run, lambda detections: detections, capturable=True)
