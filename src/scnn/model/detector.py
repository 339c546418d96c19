"""The detector, its one forward pass, and the one way in which it runs a clip."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.model.spec import DetectorSpec
from scnn.network.convert import StatisticalNetwork
from scnn.network.counting import multiplications
from scnn.network.cutting import feature_extractor
from scnn.network.synchronising import SynchronisedBatchNorm
from scnn.network.tracing import Untraceable, trace
from scnn.network.weights import load_pretrained
from scnn.schemes.base import Multiplications, Scheme
from scnn.schemes.encoder import Encoder, Planes
from scnn.schemes.motion import SparseSnippets
from scnn.schemes.skipping import skipping
from scnn.schemes.streaming import FrameLike, Passes, Snippets
from scnn.targets import build
from scnn.tasks import Detections, Head, Task

MAIN = ""  # the name of a detector's whole-frame network, beside those of its scheme's views
NetworkCall = Callable[[Snippets], Tensor]  # from B snippets of n frames to the decoder's rows [B, n, ...]


@dataclass(frozen=True)
class Forward:
    """The stages of the forward pass. Training runs them as they are, and an engine swaps them for faster ones."""

    encode: Callable[..., Any]
    backbone: Callable[[Any], Any]
    spread: Callable[[Any], Any]
    head: Callable[[Any], Tensor]
    decode: Callable[[Tensor], Tensor]
    capturable: bool = False  # whether `encode` can be part of a CUDA graph

    def raw(self, planes: Planes) -> Tensor:
        """Return the head's output for encoded snippets."""
        return self.head(self.spread(self.backbone(planes)))

    def raw_for(self, frames: Tensor, planes: Planes) -> Tensor:
        """Return the head's output [B * n, ...] for just these snippets' frames, of which `planes` is the encoding."""
        return by_snippet(self.raw(planes), frames).flatten(0, 1)

    def detect(self, planes: Planes) -> Tensor:
        """Return the decoder's rows for encoded snippets."""
        return self.decode(self.raw(planes))

    def __call__(self, frames: Tensor) -> Tensor:
        """Turn snippets [B, n, 3, H, W], with pixels from 0 to 255, into the decoder's rows [B, n, ...]."""
        return by_snippet(self.detect(self.encode(frames)), frames)


def by_snippet(rows: Tensor, frames: Tensor) -> Tensor:
    """Shape rows as [B, n, ...], without those that a scheme gives beyond the end of short snippets."""
    return rows.unflatten(0, (len(frames), -1))[:, : frames.shape[1]]


class Detector(nn.Module):
    """A backbone with a task and a scheme. Detectors that differ only in m, N or rule have the same state dict."""

    pixel_scale: Tensor
    pixel_shift: Tensor

    def __init__(self, spec: DetectorSpec, pretrained: Path | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.synchronised = False
        self.threshold = 0.0  # the confidence threshold for a visible target; validation chooses it
        self.ranges: dict[str, Any] = {}  # of its feature maps, by their convolution's name, for int8
        self.task: Task = build(spec.task, "task", kind=Task)
        self.task.check()
        self.scheme: Scheme = build(spec.scheme, "scheme", kind=Scheme)
        network = build(spec.backbone, "backbone", kind=nn.Module)
        if pretrained is not None:
            load_pretrained(network, pretrained)
        self.backbone, shape = feature_extractor(network, (spec.height, spec.width), spec.stride)
        self.head: Head = build(spec.head, "head", self.scheme.adapt(self.backbone, shape), kind=self.task.head)
        self.views: Any = nn.ModuleDict(
            {name: Detector(spec.of_view(view), pretrained) for name, view in self.scheme.views.items()}
        )
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (spec.pixel_mean, spec.pixel_std))
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)
        if self.scheme.m is not None:  # so that a layer without a statistical rule is refused at once
            _ = self.statistical
        self.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]

    @cached_property
    def statistical(self) -> StatisticalNetwork:
        """The backbone's layers as a network of canonical forms. It is no submodule, or they would count twice."""
        example = self.example_image()
        return StatisticalNetwork(self.backbone, self.scheme.rule or "projection", self.scheme.norm, example)

    @cached_property
    def is_traceable(self) -> bool:
        """Whether the backbone has a graph, which the fast path needs."""
        try:
            trace(self.backbone, training=False, example=self.example_image())
        except Untraceable:
            return False
        return True

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.pixel_scale.device

    @property
    def networks(self) -> dict[str, "Detector"]:
        """Itself and the networks of its scheme's views, by name."""
        return {MAIN: self, **self.views}

    @property
    def needs_originals(self) -> bool:
        """Whether its scheme looks at the frames in their full size."""
        return bool(self.views)

    @property
    def calibration(self) -> dict[str, dict[str, Any]]:
        """The ranges that int8 needs, by network."""
        return {name: network.ranges for name, network in self.networks.items()}

    def calibrated(self, calibration: dict[str, dict[str, Any]]) -> "Detector":
        """Take the ranges that int8 needs, and return this detector."""
        for name, network in self.networks.items():
            network.ranges = calibration.get(name, {})
        return self

    def synchronise_statistics(self) -> None:
        """Take batch norm's statistics over all processes from now on."""
        for network in self.networks.values():
            if network.scheme.m is not None:
                network.statistical.synchronise_statistics()
            network.synchronised = True

    def prepare(self, boxes: Tensor) -> None:
        """Show the heads the training frames' boxes [K, 4], before training from scratch."""
        self.head.prepare(boxes)
        for name, network in self.views.items():
            network.prepare(self.scheme.views[name].typical)

    def example_image(self) -> Tensor:
        """Return one image [1, C, H, W] of the shape that the backbone takes."""
        frames = self.pixel_scale.new_zeros(1, min(self.scheme.span, 2), 3, self.spec.height, self.spec.width)
        planes = self.stages.encode(frames)
        if isinstance(planes, Canonical):
            return planes.mean
        return (planes.maps if isinstance(planes, SparseSnippets) else planes)[:1]

    def count_multiplications(self) -> Multiplications:
        """Count the arithmetic of one pass through the backbone."""
        counts = multiplications(self.backbone, self.example_image())
        first_layer, first_count = counts[0]
        views = {name: network.count_multiplications().total / network.ceiling for name, network in self.views.items()}
        by_stride: Counter[int] = Counter()
        for layer, count in counts:
            places = count / layer.weight.numel()
            by_stride[round(math.sqrt(self.spec.height * self.spec.width / places))] += count
        return Multiplications(by_stride.total(), first_count / first_layer.in_channels, views, by_stride)

    @property
    def ceiling(self) -> float:
        """The most that arithmetic allows as a speed-up over the per-frame network."""
        return self.scheme.ceiling_for(self.count_multiplications)

    def backbone_cost(self) -> dict[str, int]:
        """Count the backbone's parameters, and its multiplications for one pass on a whole frame."""
        parameters = sum(parameter.numel() for parameter in self.backbone.parameters())
        return {"parameters": parameters, "multiplications": round(self.count_multiplications().total)}

    def latency(self, every: int = 1) -> int:
        """Count the most later frames that a frame waits for, when it detects on every k-th."""
        return (self.scheme.latency + self.task.tracker.latency + 1) * every - 1

    def describe(self, every: int = 1) -> dict[str, Any]:
        """Return its fields in result.json, for when it detects on every k-th frame."""
        fields = {"detect_every": every, "ceiling": self.ceiling * every, "delay": self.latency(every)}
        return self.scheme.describe() | fields

    def features(self, planes: Planes) -> Planes:
        """Run the backbone on images, or its statistical version on a form."""
        if isinstance(planes, Canonical):
            return self.statistical(planes)
        if self.synchronised and self.training:
            with SynchronisedBatchNorm():
                return self.scheme.through(self.backbone, planes)
        return self.scheme.through(self.backbone, planes)

    @property
    def stages(self) -> Forward:
        """The forward pass on the plain layers, which training uses."""
        return self.stages_with(self.scheme, self.head)

    def stages_with(self, encoder: Encoder, head: Head) -> Forward:
        """Return the forward pass with an engine's copies of the encoder and the head."""
        decoder, candidates = self.task.decoder, self.scheme.candidates
        return Forward(
            encode=partial(encoder.encode, scale=self.pixel_scale, shift=self.pixel_shift),
            backbone=self.features,
            spread=partial(encoder.spread, first=getattr(head, "first", nn.Identity())),
            head=head,
            decode=partial(decoder.candidates, head, count=candidates) if candidates else partial(decoder.decode, head),
            # Sparse snippets cannot be copied into a CUDA graph, so there the graph must include `encode`.
            capturable=encoder.motion is not None,
        )

    def forward(self, frames: Tensor) -> Tensor:
        """Turn snippets [B, n, 3, H, W], with pixels from 0 to 255, into the decoder's rows [B, n, ...]."""
        return self.stages(frames)

    def stream(
        self, frames: Iterable[FrameLike], calls: Mapping[str, NetworkCall], frames_per_call: int, every: int = 1
    ) -> Iterator[tuple[FrameLike, Detections]]:
        """Yield each frame of a clip with its detections. The scheme sees every `every`-th frame and the last.

        Validation, scoring, calibration, timing and prediction all run clips here. They differ only in `calls`,
        which run each of the `networks`.
        """
        tracker = self.task.tracker

        def passes(name: str) -> Passes:
            network = self.networks[name]

            def detect(snippets: Snippets) -> Detections:
                return self.task.decoder.unpack(calls[name](snippets).flatten(0, 1).float().cpu())

            batch = max(1, frames_per_call // network.scheme.span)
            return Passes(detect, batch, {view: passes(view) for view in network.views})

        def detect_key_frames(keys: Iterable[FrameLike]) -> Iterator[tuple[FrameLike, Detections]]:
            return tracker.link(self.scheme.stream(keys, passes(MAIN)), self.threshold)

        interpolate = partial(tracker.interpolate, threshold=self.threshold)
        return skipping(frames, detect_key_frames, interpolate, every, batch=frames_per_call)

    def variant(self, spec: DetectorSpec) -> "Detector":
        """Build another scheme's detector, with those of these weights that fit it."""
        with torch.random.fork_rng([]):
            other = Detector(spec)
        shapes = {name: value.shape for name, value in other.state_dict().items()}
        fitting = {name: value for name, value in self.state_dict().items() if shapes.get(name) == value.shape}
        other.load_state_dict(fitting, strict=False)
        other.threshold = self.threshold
        return other.calibrated(self.calibration).to(self.device).train(self.training)

    def __reduce__(self) -> tuple[Any, ...]:
        """Traced graphs cannot be pickled, and a copy's would run the original's layers, so they are traced anew."""
        return _rebuilt, (self.spec, self.state_dict(), self.threshold, self.calibration, self.device, self.training)


def _rebuilt(
    spec: DetectorSpec,
    weights: dict[str, Tensor],
    threshold: float,
    calibration: dict[str, Any],
    device: torch.device,
    training: bool,
) -> Detector:
    detector = Detector(spec).calibrated(calibration)
    detector.threshold = threshold
    detector.load_state_dict(weights)
    return detector.to(device).train(training)
