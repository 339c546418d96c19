"""A detector as three stages from uint8 snippets [B, N, H, W, 3] to detections, in several implementations."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from scnn.canonical.form import Canonical, mix
from scnn.detection.detector import Detector
from scnn.engine.fusion import fold, fuse
from scnn.engine.layers import Convolution, FormConvolution
from scnn.engine.operations import LONGEST_SPAN, Kernels, Packed
from scnn.network.convert import Program
from scnn.network.linear import convolution_layer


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
    """torch's own operations, with batch norm folded."""
    rule = None if detector.spec.m is None else detector.spec.rule
    backbone = fold(detector.backbone, rule).to(dtype)
    head = copy.deepcopy(detector.head).requires_grad_(False)
    head.first.to(dtype)
    head.second.to(dtype)
    scale, shift = detector.pixel_scale, detector.pixel_shift
    if rule is None:
        return Pipeline(
            lambda frames: torch.addcmul(shift, frames.flatten(0, 1).movedim(-1, 1), scale).to(dtype),
            backbone,
            lambda features: head.detect(head.finish(head.first(features))),
            capturable=True,
        )

    def extraction(frames: Tensor) -> Canonical:
        form = detector.extract(frames.movedim(-1, 2)).affine(scale, shift)
        return Canonical(form.mean.to(dtype), form.sens.to(dtype), form.noise_or_zeros().to(dtype), form.sources)

    def unmixed_head(features: Canonical) -> Tensor:
        hidden = convolution_layer(head.first, replace(features, noise_var=None)).unmix()
        return head.detect(head.finish(hidden.flatten(0, 1)))

    # The eigensolver waits for the host, which a CUDA graph cannot do.
    return Pipeline(
        extraction, Program(backbone, rule, "batch", backbone.get_submodule("network")), unmixed_head, False
    )


def inductor(detector: Detector, dtype: torch.dtype, cache: Path) -> Pipeline:
    """All after the extraction as one graph under `torch.compile` with freezing. It serves one size of batch."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str((cache / "inductor").resolve())
    stages, per_frame = folded(detector, dtype), detector.spec.m is None
    compiled: list[Callable[..., Tensor]] = []

    def whole(*tensors: Tensor) -> Tensor:
        return stages.head(stages.backbone(stages.extraction(*tensors) if per_frame else Canonical(*tensors)))

    def run(given: Any) -> Tensor:
        tensors = (given,) if per_frame else (given.mean, given.sens, given.noise_var, given.sources)
        with torch._inductor.config.patch(freezing=True):
            if not compiled:  # traced first, since dynamo cannot follow forms through their rules
                compiled.append(torch.compile(make_fx(whole)(*tensors), dynamic=False, fullgraph=True))
            return compiled[0](*tensors)

    return Pipeline(_unchanged if per_frame else stages.extraction, run, _unchanged, stages.capturable)


def _unchanged(value: Tensor) -> Tensor:
    return value
