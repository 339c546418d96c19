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
from scnn.engine.fusion import INPUT, fold, fuse, is_plain_convolution
from scnn.engine.int8 import Levels
from scnn.engine.library import Convolution
from scnn.engine.operations import REGISTER_FRAMES, Kernels, Packed
from scnn.model.detector import Detector, Forward
from scnn.network.convert import Program
from scnn.schemes import Scheme, Snippet, Stack
from scnn.schemes.base import Planes
from scnn.schemes.change import GAIN, form_with_change

ENCODINGS = (Scheme.encode, Snippet.encode, Stack.encode)  # those that the kernels can stand in for


def plain(detector: Detector, dtype: torch.dtype) -> Forward:
    """The layers that training uses."""
    stages = detector.stages
    if dtype != torch.bfloat16:
        return stages
    mixed = torch.autocast(
        detector.pixel_scale.device.type, dtype, cache_enabled=False
    )  # a CUDA graph forbids the cache
    return replace(stages, backbone=mixed(stages.backbone), spread=mixed(stages.spread), head=mixed(stages.head))


def has_fast_path(detector: Detector) -> bool:
    """Eq. 14 needs FastICA on the host and cannot be folded. The kernels read four pixels at a time."""
    scheme, pixels = detector.scheme, detector.spec.height * detector.spec.width
    return pixels % 4 == 0 and (scheme.m is None or (scheme.norm == "batch" and scheme.span <= REGISTER_FRAMES))


def _runnable(traced: fx.GraphModule, rule: str | None) -> Callable[[Any], Any]:
    return traced if rule is None else Program(traced, rule, "batch", traced.get_submodule("network"))


def tensors_of(planes: Planes) -> tuple[Any, ...]:
    return (planes,) if isinstance(planes, Tensor) else (planes.mean, planes.sens, planes.noise_var, planes.sources)


def _cast(planes: Planes, dtype: torch.dtype) -> Planes:
    if isinstance(planes, Tensor):
        return planes.to(dtype)
    mean, sens, noise = (part.to(dtype) for part in (planes.mean, planes.sens, planes.noise_or_zeros()))
    return Canonical(mean, sens, noise, planes.sources)


def folded(detector: Detector, dtype: torch.dtype) -> Forward:
    """torch's own operations, with batch norm folded."""
    stages, rule = plain(detector, dtype), detector.scheme.rule
    return replace(
        stages,
        encode=lambda frames: _cast(stages.encode(frames), dtype),
        backbone=_runnable(fold(detector.backbone, rule).to(dtype), rule),
        capturable=rule is None,  # the eigensolver waits for the host, which a CUDA graph cannot do
    )


def fusable(detector: Detector) -> nn.Sequential:
    """The backbone, and with it the head's first convolution if only unmixing lies between the two."""
    first = getattr(detector.head, "first", None)
    joins = type(detector.scheme).spread in (Scheme.spread, Snippet.spread) and is_plain_convolution(first)
    return nn.Sequential(detector.backbone, *[first] * joins)  # type: ignore[arg-type]


def fused(
    detector: Detector, dtype: torch.dtype, cache: Path, *, int8: bool = False, in_library: bool = True
) -> Forward:
    """The kernels. A scheme's own `encode` or `spread` is kept: they stand in for the built-in ones only."""
    # Weight norm keeps a computed weight, which cannot be copied.
    shared = {id(own): own for layer in detector.modules() for own in vars(layer).values() if isinstance(own, Tensor)}
    scheme, head = copy.deepcopy((detector.scheme, detector.head), shared)
    device, network = detector.pixel_scale.device, fusable(detector)
    kernels = Kernels(scheme.span if scheme.m else 1, scheme.m or 0, scheme.rule == "moments", device, dtype, cache)
    frames = torch.zeros(1, min(scheme.span, 2), 3, detector.spec.height, detector.spec.width, device=device)
    traced, example = fold(network, scheme.rule), tensors_of(detector.stages.encode(frames))[0]
    ranges = dict(detector.ranges) if int8 else {}
    if scheme.m or scheme.input != "rgb" or type(scheme).encode not in ENCODINGS:
        ranges.pop(INPUT, None)  # 8 bits hold a frame's pixels, and blur their faint differences
    traced, levels = fuse(traced, kernels, example, ranges, in_library)
    for layer in filter(is_plain_convolution, [*head.modules(), *scheme.modules()]):
        layer.forward = Convolution(layer, layer.weight, layer.bias, torch.float32).forward  # type: ignore[method-assign, assignment]
    stages, encode = detector.stages_with(scheme, head), _encoder(detector, kernels, levels)
    spread = _unmixed if len(network) > 1 else lambda features: stages.spread(_cast(features, torch.float32))
    return replace(
        stages,
        encode=encode or (lambda frames: _cast(stages.encode(frames), dtype)),
        backbone=_runnable(traced.to(dtype), scheme.rule),
        spread=spread,
        capturable=encode is not None or scheme.rule is None,
    )


def _encoder(detector: Detector, kernels: Kernels, levels: Levels | None) -> Callable[[Tensor], Planes] | None:
    """The kernels that stand in for the scheme's `encode`, if there are any."""
    scheme, own = detector.scheme, type(detector.scheme).encode
    scale, shift = (values.flatten().repeat(16) for values in (detector.pixel_scale, detector.pixel_shift))
    if own not in ENCODINGS:
        return None
    if levels is not None:
        scale, shift = scale / levels.step, shift / levels.step + levels.zero
    if scheme.input == "change" and not scheme.m:
        if kernels.device.type != "cpu":
            return None
        stack = scheme.lesson if own is Stack.encode else 0
        return lambda frames: kernels.change(frames.movedim(2, -1).contiguous(), stack, GAIN, scale, shift)
    fixed = cosine_sources(scheme.span, scheme.m).to(scale.device) if scheme.m and scheme.takes_plain_frames else None
    encode: Callable[[Tensor], Any] = partial(_encode, kernels, scale, shift, fixed, levels is not None)
    return encode if scheme.input == "rgb" else lambda frames: form_with_change(encode(frames))


def _encode(kernels: Kernels, scale: Tensor, shift: Tensor, fixed: Tensor | None, int8: bool, frames: Tensor) -> Planes:
    frames = frames.movedim(2, -1).contiguous()
    if not kernels.m:
        return kernels.planes(frames.flatten(0, 1)[:, None], None, scale, shift, int8)[0]
    sources = kernels.sources(frames) if fixed is None else fixed.repeat(len(frames), 1, 1)
    return Packed(*kernels.planes(frames, sources, scale, shift), sources)


def _unmixed(features: Planes) -> Tensor:
    if isinstance(features, Tensor):
        return features.float()
    basis = nn.functional.pad(features.require_sources(), (1, 0), value=1)
    return mix(basis, Packed.of(features).planes.float().unflatten(0, (len(basis), -1))).flatten(0, 1)


def inductor(detector: Detector, dtype: torch.dtype, cache: Path) -> Forward:
    """From the planes to the head's output as one graph under `torch.compile` with freezing, for each size of batch."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str((cache / "inductor").resolve())
    stages, per_frame = folded(copy.deepcopy(detector).requires_grad_(False), dtype), detector.scheme.rule is None
    compiled: dict[torch.Size, Callable[..., Tensor]] = {}

    def whole(*tensors: Tensor) -> Tensor:
        return stages.raw(stages.encode(*tensors) if per_frame else Canonical(*tensors))

    def run(given: Planes) -> Tensor:
        tensors = tensors_of(given)
        with torch._inductor.config.patch(freezing=True):
            if tensors[0].shape not in compiled:  # traced first, since dynamo cannot follow forms through their rules
                compiled[tensors[0].shape] = torch.compile(make_fx(whole)(*tensors), dynamic=False, fullgraph=True)
            return compiled[tensors[0].shape](*tensors)

    same = nn.Identity()
    return Forward(same if per_frame else stages.encode, run, same, same, stages.decode, stages.capturable)
