"""The detector, and the one forward pass: frames, scheme, backbone, head, detections."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.model.spec import DetectorSpec
from scnn.network.convert import StatisticalNetwork, convert
from scnn.network.counting import multiplications
from scnn.network.cutting import feature_extractor
from scnn.network.weights import load_pretrained
from scnn.schemes.base import Planes, Scheme, Work
from scnn.schemes.skipping import skipping
from scnn.schemes.streaming import FrameLike, Passes
from scnn.targets import build
from scnn.tasks.base import Head, Task


@dataclass(frozen=True)
class Forward:
    """Training, scoring, timing, prediction and export all run this. An engine swaps stages for faster ones."""

    encode: Callable[..., Any]
    backbone: Callable[[Any], Any]
    spread: Callable[[Any], Tensor]
    head: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]
    capturable: bool = False  # whether it can be a CUDA graph

    def raw(self, planes: Planes) -> Tensor:
        return self.head(self.spread(self.backbone(planes)))

    def raw_for(self, frames: Tensor, planes: Planes) -> Tensor:
        """Without what a scheme gives beyond the end of short snippets."""
        return of_frames(self.raw(planes), frames).flatten(0, 1)

    def detect(self, planes: Planes) -> Tensor:
        return self.decode(self.raw(planes))

    def __call__(self, frames: Tensor) -> Tensor:
        """Snippets [B, n, 3, H, W], with pixels from 0 to 255, to [B, n, ...] detections."""
        return of_frames(self.detect(self.encode(frames)), frames)


def of_frames(rows: Tensor, frames: Tensor) -> Tensor:
    return rows.unflatten(0, (len(frames), -1))[:, : frames.shape[1]]


class Detector(nn.Module):
    """Detectors that differ only in m, N or rule have the same state dict."""

    pixel_scale: Tensor
    pixel_shift: Tensor
    statistical: StatisticalNetwork

    def __init__(self, spec: DetectorSpec, pretrained: Path | None = None) -> None:
        super().__init__()
        self.spec, self.synchronised = spec, False
        self.ranges: dict[str, Any] = {}  # of its feature maps, by their convolution's name: what int8 needs
        self.task: Task = build(spec.task, "task", kind=Task)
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
        # Kept out of the module tree: it is a second view of the backbone's layers.
        self.__dict__["statistical"] = convert(self.backbone, self.scheme.rule or "projection", self.scheme.norm)
        self.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]

    @property
    def networks(self) -> dict[str, "Detector"]:
        """Itself, under the empty name, and its views."""
        return {"": self, **self.views}

    @property
    def calibration(self) -> dict[str, dict[str, Any]]:
        return {name: own.ranges for name, own in self.networks.items()}

    def calibrated(self, calibration: dict[str, dict[str, Any]]) -> "Detector":
        for name, own in self.networks.items():
            own.ranges = calibration.get(name, {})
        return self

    def synchronise_statistics(self) -> None:
        for detector in self.networks.values():
            detector.statistical.synchronise_statistics()
            detector.synchronised = True

    def prepare(self, targets: Tensor) -> None:
        """Show the heads the training frames' visible targets, before training from scratch."""
        self.head.prepare(targets)
        for name, view in self.views.items():
            view.prepare(self.scheme.views[name].typical)

    @property
    def work(self) -> Work:
        frames = self.pixel_scale.new_zeros(1, 1, 3, self.spec.height, self.spec.width)
        planes = self.stages.encode(frames)
        counts = multiplications(self.backbone, planes.mean if isinstance(planes, Canonical) else planes)
        views = {name: view.work.whole / view.ceiling for name, view in self.views.items()}
        return Work(sum(count for _, count in counts), counts[0][1] / counts[0][0].in_channels, views)

    @property
    def ceiling(self) -> float:
        return self.scheme.ceiling_for(lambda: self.work)

    def describe(self, every: int = 1) -> dict[str, Any]:
        """Its fields in results, when it detects on every k-th frame."""
        delay = (self.scheme.delay + self.task.delay + 1) * every - 1
        return self.scheme.describe() | {"detect_every": every, "ceiling": self.ceiling * every, "delay": delay}

    def features(self, planes: Planes) -> Planes:
        if isinstance(planes, Canonical):
            return self.statistical(planes)
        if self.synchronised and self.training:
            # torch's own synchronised batch norm runs on GPUs only. A form without sources is just the frames.
            return self.statistical(Canonical.constant(planes)).mean
        return self.backbone(planes)

    @property
    def stages(self) -> Forward:
        """The pass on the plain layers, which training uses."""
        return self.stages_with(self.scheme, self.head)

    def stages_with(self, scheme: Scheme, head: Head) -> Forward:
        return Forward(
            partial(scheme.encode, scale=self.pixel_scale, shift=self.pixel_shift),
            self.features,
            partial(scheme.spread, first=getattr(head, "first", nn.Identity())),
            head,
            partial(self.task.candidates, head, count=scheme.candidates)
            if scheme.candidates
            else partial(self.task.decode, head),
        )

    def forward(self, frames: Tensor) -> Tensor:
        return self.stages(frames)

    def stream(self, frames: Iterable[FrameLike], passes: Passes, every: int = 1) -> Iterator[tuple[FrameLike, Tensor]]:
        """Each frame with its detection. The scheme sees every `every`-th frame and the last."""
        task = self.task
        return skipping(frames, lambda keys: task.link(self.scheme.stream(keys, passes)), task.interpolate, every)

    def variant(self, spec: DetectorSpec) -> "Detector":
        """Another scheme's detector, with those of these weights that fit it."""
        with torch.random.fork_rng([]):
            other = Detector(spec)
        shapes = {name: value.shape for name, value in other.state_dict().items()}
        other.load_state_dict({k: v for k, v in self.state_dict().items() if shapes.get(k) == v.shape}, strict=False)
        other.task.threshold = self.task.threshold
        return other.calibrated(self.calibration).to(self.pixel_scale.device).train(self.training)

    def __reduce__(self) -> tuple[Any, ...]:
        """Traced graphs cannot be pickled, and a copy's would run the original's layers, so they are traced anew."""
        device = self.pixel_scale.device
        return _rebuilt, (self.spec, self.task, self.state_dict(), self.calibration, device, self.training)


def _rebuilt(
    spec: DetectorSpec,
    task: Task,
    weights: dict[str, Tensor],
    calibration: dict[str, Any],
    device: torch.device,
    training: bool,
) -> Detector:
    detector = Detector(spec).calibrated(calibration)
    detector.task = task
    detector.load_state_dict(weights)
    return detector.to(device).train(training)
