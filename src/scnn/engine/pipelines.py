"""The detector's forward pass with faster stages. Its snippets are uint8, with the colours last in memory."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from scnn.canonical.extraction import cosine_sources
from scnn.canonical.form import Canonical, mix
from scnn.engine.fusion import fold, fuse, is_plain_convolution
from scnn.engine.layers import Convolution, FormConvolution
from scnn.engine.operations import REGISTER_FRAMES, Kernels, Packed
from scnn.model.detector import Detector, Forward
from scnn.network.convert import Program
from scnn.schemes import Scheme, Snippet, Stack
from scnn.schemes.base import Planes
from scnn.schemes.change import GAIN, form_with_change


def plain(detector: Detector, dtype: torch.dtype) -> Forward:
    """The layers that training uses."""
    stages = detector.stages
    if dtype != torch.bfloat16:
        return stages
    mixed = torch.autocast(detector.pixel_scale.device.type, dtype)
    return replace(stages, backbone=mixed(stages.backbone), spread=mixed(stages.spread), head=mixed(stages.head))


def has_fast_path(detector: Detector) -> bool:
    """Eq. 14 needs FastICA on the host and cannot be folded. The kernels read four pixels at a time."""
    scheme, pixels = detector.scheme, detector.spec.height * detector.spec.width
    return pixels % 4 == 0 and (scheme.m is None or (scheme.norm == "batch" and scheme.span <= REGISTER_FRAMES))


def _runnable(traced: fx.GraphModule, rule: str | None) -> Callable[[Any], Any]:
    return traced if rule is None else Program(traced, rule, "batch", traced.get_submodule("network"))


def _tensors(planes: Planes) -> tuple[Any, ...]:
    return (planes,) if isinstance(planes, Tensor) else (planes.mean, planes.sens, planes.noise_var, planes.sources)


def folded(detector: Detector, dtype: torch.dtype) -> Forward:
    """torch's own operations, with batch norm folded."""
    stages, rule = plain(detector, dtype), detector.scheme.rule

    def encode(frames: Tensor) -> Planes:
        planes = stages.encode(frames)
        if isinstance(planes, Tensor):
            return planes.to(dtype)
        mean, sens, noise = (part.to(dtype) for part in (planes.mean, planes.sens, planes.noise_or_zeros()))
        return Canonical(mean, sens, noise, planes.sources)

    # The eigensolver waits for the host, which a CUDA graph cannot do.
    backbone = _runnable(fold(detector.backbone, rule).to(dtype), rule)
    return replace(stages, encode=encode, backbone=backbone, capturable=rule is None)


def fused(detector: Detector, dtype: torch.dtype, cache: Path, *, in_library: bool = True) -> Forward:
    """The kernels. A scheme's own `encode` or `spread` is kept: they stand in for the built-in ones only."""
    detector = copy.deepcopy(detector).requires_grad_(False)
    scheme, device, first = detector.scheme, detector.pixel_scale.device, getattr(detector.head, "first", None)
    kernels = Kernels(scheme.span if scheme.m else 1, scheme.m or 0, scheme.rule == "moments", device, dtype, cache)
    for layer in filter(is_plain_convolution, list(detector.head.modules())):
        layer.forward = Convolution(layer, layer.weight, layer.bias, torch.float32).forward  # type: ignore[method-assign, assignment]
    stages = folded(detector, dtype)
    frames = torch.zeros(1, scheme.span, 3, detector.spec.height, detector.spec.width, device=device)
    example = _tensors(detector.stages.encode(frames))[0]
    traced = fuse(fold(detector.backbone, scheme.rule), kernels, example, in_library).to(dtype)
    stages = replace(stages, backbone=_runnable(traced, scheme.rule))
    if (encode := _encoder(detector, kernels)) is not None:
        stages = replace(stages, encode=encode, capturable=True)
    if type(scheme).spread is Snippet.spread and scheme.m and is_plain_convolution(first):
        stages = replace(stages, spread=_unmixing(first, dtype))
    return stages


def _encoder(detector: Detector, kernels: Kernels) -> Callable[[Tensor], Planes] | None:
    """The kernels that stand in for the scheme's `encode`, if there are any."""
    scheme, own = detector.scheme, type(detector.scheme).encode
    scale, shift = (values.flatten().repeat(16) for values in (detector.pixel_scale, detector.pixel_shift))
    if own not in (Scheme.encode, Snippet.encode, Stack.encode):
        return None
    if scheme.input == "change" and not scheme.m:
        if kernels.device.type != "cpu":
            return None
        stack = scheme.lesson if own is Stack.encode else 0
        return lambda frames: kernels.change(frames.movedim(2, -1).contiguous(), stack, GAIN, scale, shift)
    fixed = cosine_sources(scheme.span, scheme.m).to(scale.device) if scheme.m and scheme.takes_plain_frames else None
    encode: Callable[[Tensor], Any] = partial(_encode, kernels, scale, shift, fixed)
    return encode if scheme.input == "rgb" else lambda frames: form_with_change(encode(frames))


def _encode(kernels: Kernels, scale: Tensor, shift: Tensor, fixed: Tensor | None, frames: Tensor) -> Planes:
    frames = frames.movedim(2, -1).contiguous()
    if not kernels.m:
        return kernels.planes(frames.flatten(0, 1)[:, None], None, scale, shift)[0]
    sources = kernels.sources(frames) if fixed is None else fixed.repeat(len(frames), 1, 1)
    return Packed(*kernels.planes(frames, sources, scale, shift), sources)


def _unmixing(first: nn.Conv2d, dtype: torch.dtype) -> Callable[[Canonical], Tensor]:
    convolution = FormConvolution(first, dtype, noise=False)
    bias = 0 if first.bias is None else first.bias.to(dtype).view(-1, 1, 1)

    def spread(features: Canonical) -> Tensor:
        form = convolution(features)
        form.mean.add_(bias)
        basis = nn.functional.pad(form.sources, (1, 0), value=1)
        return mix(basis, form.planes.unflatten(0, (len(basis), -1))).flatten(0, 1)

    return spread


def inductor(detector: Detector, dtype: torch.dtype, cache: Path) -> Forward:
    """All after the extraction as one graph under `torch.compile` with freezing. It serves one size of batch."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str((cache / "inductor").resolve())
    stages, per_frame = folded(copy.deepcopy(detector).requires_grad_(False), dtype), detector.scheme.rule is None
    compiled: list[Callable[..., Tensor]] = []

    def whole(*tensors: Tensor) -> Tensor:
        return stages.detect(stages.encode(*tensors) if per_frame else Canonical(*tensors))

    def run(given: Planes) -> Tensor:
        with torch._inductor.config.patch(freezing=True):
            if not compiled:  # traced first, since dynamo cannot follow forms through their rules
                compiled.append(torch.compile(make_fx(whole)(*_tensors(given)), dynamic=False, fullgraph=True))
            return compiled[0](*_tensors(given))

    same = nn.Identity()
    return Forward(same if per_frame else stages.encode, run, same, same, same, stages.capturable)
