"""The ranges that int8 needs, from running a detector on some footage."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from typing_extensions import override

from scnn.engine.folding import fold
from scnn.engine.fusion import find_chains, map_names, shapes_of
from scnn.engine.int8 import Range
from scnn.engine.pipelines import fusable, has_fast_path
from scnn.model.detector import Detector
from scnn.network.nonlinear import frame_by_frame
from scnn.schemes.encoder import Planes
from scnn.schemes.streaming import Frame, Snippets, stacked

ADJACENT_FRAMES = 16


class _Observer(fx.Interpreter):
    """Runs a network on each frame, whatever its scheme, and notes the ranges of its chains' outputs."""

    def __init__(self, detector: Detector) -> None:
        network, self.device, example = fusable(detector), detector.device, detector.example_image()
        traced = fold(network, None, example)
        super().__init__(traced)
        self.ranges: dict[str, Range] = {}
        self.names = map_names(traced, find_chains(traced, shapes_of(traced, example)))
        self.stages = replace(detector.stages, backbone=self._features)
        if len(network) > 1:  # it has run the head's first layer
            self.stages = replace(self.stages, spread=partial(detector.scheme.spread, first=torch.nn.Identity()))

    def _features(self, planes: Planes) -> Planes:
        return self.run(planes) if isinstance(planes, Tensor) else frame_by_frame(self.run, planes)

    @override
    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if (name := self.names.get(node)) is not None:
            flat = value.movedim(1, -1).flatten(1)
            deviation = (flat - flat.mean(0)).square_().mean(0).max().sqrt().item()
            now = Range(flat.min().item(), flat.max().item(), deviation)
            before = self.ranges.get(name, now)
            self.ranges[name] = Range(
                min(now.low, before.low), max(now.high, before.high), max(deviation, before.deviation)
            )
        return value

    def __call__(self, snippets: Snippets) -> Tensor:
        return self.stages(stacked(snippets).to(self.device))


@torch.no_grad()
def calibrate(detector: Detector, clips: Iterable[Iterable[Frame]]) -> dict[str, dict[str, list[float]]]:
    """Run the detector on some clips, and return the ranges that `Detector.calibrated` takes."""
    if not has_fast_path(detector):
        return {}
    if detector.scheme.motion is not None:  # its maps are the per-frame network's
        detector = detector.variant(detector.spec.baseline)
    observers = {name: _Observer(network) for name, network in detector.eval().networks.items()}
    for clip in clips:
        deque(detector.stream(clip, observers, ADJACENT_FRAMES), maxlen=0)
    return {name: {key: list(seen) for key, seen in observer.ranges.items()} for name, observer in observers.items()}
