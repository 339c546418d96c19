"""The ranges that int8 needs, from running a detector on some footage."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from scnn.engine.fusion import INPUT, chains, fold
from scnn.engine.int8 import Range
from scnn.engine.pipelines import fusable, has_fast_path
from scnn.model.detector import Detector
from scnn.network.nonlinear import frame_by_frame
from scnn.schemes.base import Planes
from scnn.schemes.streaming import Frame, Passes, stacked

ADJACENT_FRAMES = 16


class _Observer(fx.Interpreter):
    """Runs the network on each frame, whatever its scheme, and notes the ranges of its chains' outputs."""

    def __init__(self, detector: Detector) -> None:
        network, self.device = fusable(detector), detector.pixel_scale.device
        super().__init__(fold(network, None))
        self.ranges: dict[str, Range] = {}
        self.names: dict[fx.Node, str] = {}
        self.stages = replace(detector.stages, backbone=self._features)
        if len(network) > 1:
            self.stages = replace(self.stages, spread=partial(detector.scheme.spread, first=torch.nn.Identity()))

    def _features(self, planes: Planes) -> Planes:
        return self._observe(planes) if isinstance(planes, Tensor) else frame_by_frame(self._observe, planes)

    def _observe(self, frames: Tensor) -> Tensor:
        if not self.names:
            found = chains(self.module, frames[:1])  # type: ignore[arg-type]
            self.names = {next(iter(self.graph.nodes)): INPUT} | {own.nodes[-1]: own.name for own in found}
        return self.run(frames)

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if (name := self.names.get(node)) is not None:
            flat = value.movedim(1, -1).flatten(1)
            deviation = (flat - flat.mean(0)).square_().mean(0).max().sqrt()
            now = Range(*(own.item() for own in (*flat.aminmax(), deviation)))
            low, high, deviation = zip(now, self.ranges.get(name, now), strict=True)
            self.ranges[name] = Range(min(low), max(high), max(deviation))
        return value

    def detect(self, snippets: Sequence[Sequence[Frame]]) -> Tensor:
        return self.stages(stacked(snippets).to(self.device))


@torch.no_grad()
def calibration(detector: Detector, clips: Iterable[Iterable[Frame]]) -> dict[str, dict[str, list[float]]]:
    """For `Detector.calibrated`. Its views see what the scheme really shows them."""
    if not has_fast_path(detector):
        return {}
    observers = {name: _Observer(own) for name, own in detector.eval().networks.items()}

    def passes(name: str) -> Passes:
        own = detector.networks[name]
        batch = max(1, ADJACENT_FRAMES // own.scheme.span)
        return Passes(observers[name].detect, batch, {view: passes(view) for view in own.views})

    for clip in clips:
        deque(detector.scheme.stream(clip, passes("")), 0)
    return {name: {key: list(seen) for key, seen in own.ranges.items()} for name, own in observers.items()}
