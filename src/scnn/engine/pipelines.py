"""The detector's forward pass with faster stages. Its snippets are uint8, with the colours last in memory."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from scnn.canonical.form import Canonical, mix
from scnn.engine import direct
from scnn.engine.folding import copy_of, fold
from scnn.engine.fusion import INPUT, fuse, is_plain_convolution
from scnn.engine.int8 import Quantisation
from scnn.engine.library import Convolution
from scnn.engine.operations import REGISTER_FRAMES, Kernels, Packed, as_triangular, colours_in_turn
from scnn.errors import UserError, first_line
from scnn.model.detector import Detector, Forward
from scnn.network.convert import Program
from scnn.schemes.change import form_with_change
from scnn.schemes.encoder import Planes


def plain(detector: Detector, dtype: torch.dtype) -> Forward:
    """Return the pass on the layers that training uses."""
    stages = detector.stages
    if dtype != torch.bfloat16:
        return stages
    mixed = torch.autocast(detector.device.type, dtype, cache_enabled=False)  # a CUDA graph forbids the cache
    return replace(stages, backbone=mixed(stages.backbone), spread=mixed(stages.spread), head=mixed(stages.head))


def has_fast_path(detector: Detector) -> bool:
    """Tell whether the faster passes can run this detector.

    Eq. 14 needs FastICA on the host and cannot be folded, and the kernels read four pixels at a time.
    """
    encoder, pixels = detector.scheme, detector.spec.height * detector.spec.width
    if encoder.motion is not None and encoder.kernel_encoding is None:
        return False
    is_in_registers = encoder.span <= REGISTER_FRAMES or (encoder.m is None and encoder.motion is None)
    has_foldable_norm = encoder.m is None or encoder.norm == "batch"
    return pixels % 4 == 0 and is_in_registers and has_foldable_norm and detector.is_traceable


def runnable(traced: fx.GraphModule, rule: str | None) -> Callable[[Any], Any]:
    """Return what runs a folded graph: on forms under a rule, and on ordinary images without one."""
    return traced if rule is None else Program(traced, rule, "batch", traced.get_submodule("network"))


def tensors_of(planes: Planes) -> tuple[Any, ...]:
    """Take a batch of images, or a form, apart into plain tensors."""
    return (planes,) if isinstance(planes, Tensor) else (planes.mean, planes.sens, planes.noise_var, planes.sources)


def cast(planes: Planes, dtype: torch.dtype) -> Planes:
    """Return images or a form in another dtype. A form's sources keep theirs."""
    if isinstance(planes, Tensor):
        return planes.to(dtype)
    mean, sens, noise = (part.to(dtype) for part in (planes.mean, planes.sens, planes.noise_or_zeros()))
    return Canonical(mean, sens, noise, planes.sources)


def folded(detector: Detector, dtype: torch.dtype) -> Forward:
    """Return the pass on torch's operations, with batch norm folded."""
    stages, rule = plain(detector, dtype), detector.scheme.rule
    return replace(
        stages,
        encode=lambda frames: cast(stages.encode(frames), dtype),
        backbone=runnable(fold(detector.backbone, rule, detector.example_image()).to(dtype), rule),
        capturable=rule is None,  # the eigensolver waits for the host, which a CUDA graph cannot do
    )


def fusable(detector: Detector) -> nn.Sequential:
    """Return the backbone, followed by the head's first convolution if only unmixing lies between the two."""
    first = getattr(detector.head, "first", None)
    if detector.scheme.spreads_linearly and is_plain_convolution(first):
        return nn.Sequential(detector.backbone, first)
    return nn.Sequential(detector.backbone)


def fused(
    detector: Detector, dtype: torch.dtype, cache: Path, *, int8: bool = False, in_library: bool = True
) -> Forward:
    """Return the pass on our kernels. With `in_library`, the library does those epilogues that it can."""
    encoder, head = _copies_for_inference(detector)
    network, example = fusable(detector), detector.example_image()
    kernels = _kernels_for(detector, dtype, cache)
    ranges = _int8_ranges(detector, kernels) if int8 else {}
    traced, quantisation = fuse(fold(network, encoder.rule, example), kernels, example, ranges, in_library)

    stages = detector.stages_with(encoder, head)
    encode = _kernel_encoder(detector, kernels, quantisation)
    has_first_layer = len(network) > 1
    return replace(
        stages,
        encode=encode or (lambda frames: cast(stages.encode(frames), dtype)),
        backbone=runnable(traced.to(dtype), encoder.rule),
        spread=unmixed if has_first_layer else lambda features: stages.spread(cast(features, torch.float32)),
        capturable=encode is not None or encoder.rule is None,
    )


def _kernels_for(detector: Detector, dtype: torch.dtype, cache: Path) -> Kernels:
    """Return the kernels for the detector's frames, sources and rule."""
    scheme, device = detector.scheme, detector.device
    frames_per_form = scheme.span if scheme.m else 1
    triangular = scheme.rule == "projection" and scheme.kernel_encoding is not None and device.type == "cpu"
    return Kernels(frames_per_form, scheme.m or 0, scheme.rule == "moments", device, dtype, cache, triangular)


def _int8_ranges(detector: Detector, kernels: Kernels) -> dict[str, Any]:
    """Return the calibrated ranges of the maps that may be int8, which the network's input often may not."""
    ranges, encoding = dict(detector.ranges), detector.scheme.kernel_encoding
    if encoding is None or encoding.change_gain or (kernels.m and not direct.has_int8(kernels)):
        # 8 bits would blur the channels of change, and on a form only our own convolution gains from them.
        ranges.pop(INPUT, None)
    return ranges


def _copies_for_inference(detector: Detector) -> tuple[Any, Any]:
    """Copy the encoder and the head, with their convolutions frozen."""
    encoder, head = copy_of(detector.scheme), copy_of(detector.head)
    for layer in filter(is_plain_convolution, [*head.modules(), *encoder.modules()]):
        layer.forward = Convolution(layer, layer.weight, layer.bias, torch.float32).forward  # type: ignore[method-assign, assignment]
    return encoder, head


def _kernel_encoder(
    detector: Detector, kernels: Kernels, quantisation: Quantisation | None
) -> Callable[[Tensor], Planes] | None:
    """Return the kernels that stand in for the encoder's `encode`, if there are any."""
    if (encoding := detector.scheme.kernel_encoding) is None:
        return None
    scale, shift = colours_in_turn(detector.pixel_scale), colours_in_turn(detector.pixel_shift)
    if encoding.change_gain and not kernels.m:
        if kernels.device.type != "cpu":
            return None
        settings = (encoding.stacked_frames, encoding.change_gain, scale, shift)
        return lambda frames: kernels.change(frames.movedim(2, -1).contiguous(), *settings)
    fixed = None if encoding.fixed_sources is None else encoding.fixed_sources.to(scale.device)
    encode: Callable[[Tensor], Any] = partial(_encode, kernels, scale, shift, fixed, quantisation)
    return (lambda frames: form_with_change(encode(frames))) if encoding.change_gain else encode


def _encode(
    kernels: Kernels, scale: Tensor, shift: Tensor, fixed: Tensor | None, int8: Quantisation | None, frames: Tensor
) -> Planes:
    frames = frames.movedim(2, -1).contiguous()
    if not kernels.m:
        return kernels.planes(frames.flatten(0, 1)[:, None], None, scale, shift, int8)[0]
    sources = kernels.sources(frames) if fixed is None else fixed.repeat(len(frames), 1, 1)
    if kernels.triangular:
        sources = as_triangular(sources)
    return Packed(*kernels.planes(frames, sources, scale, shift, int8), sources)


def unmixed(features: Planes) -> Tensor:
    """Return the maps [B * n, C, H, W] of a form's frames in float32, or ordinary maps so."""
    if isinstance(features, Tensor):
        return features.float()
    basis = nn.functional.pad(features.require_sources(), (1, 0), value=1)
    return mix(basis, Packed.of(features).planes.float().unflatten(0, (len(basis), -1))).flatten(0, 1)


class CannotCompile(UserError):
    """`torch.compile` does not work here, as without a C compiler or on a GPU that is too old for Triton."""


def inductor(detector: Detector, dtype: torch.dtype) -> Forward:
    """Return the pass as one frozen graph under `torch.compile`, which is made anew for each size of batch.

    torch keeps the code on the machine's own disk, since Triton's cache breaks on a file system that nodes share.
    """
    stages, per_frame = folded(copy.deepcopy(detector).requires_grad_(False), dtype), detector.scheme.rule is None
    compiled: dict[torch.Size, Callable[..., Tensor]] = {}

    def whole(*tensors: Tensor) -> Tensor:
        return stages.raw(stages.encode(*tensors) if per_frame else Canonical(*tensors))

    def run(given: Planes) -> Tensor:
        tensors = tensors_of(given)
        with torch._inductor.config.patch(freezing=True):
            if tensors[0].shape not in compiled:  # traced first, since dynamo cannot follow forms through their rules
                compiled[tensors[0].shape] = torch.compile(make_fx(whole)(*tensors), dynamic=False, fullgraph=True)
            try:
                return compiled[tensors[0].shape](*tensors)
            except torch._dynamo.exc.ShortenTraceback as error:  # the base of its backends' failures
                reason = first_line(getattr(error, "inner_exception", error))
                raise CannotCompile(f"torch.compile fails on this machine: {reason}") from error

    same = nn.Identity()
    return Forward(same if per_frame else stages.encode, run, same, same, stages.decode, stages.capturable)
