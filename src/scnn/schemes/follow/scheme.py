"""The scheme. Its own backbone is the finder, and its one view is the window network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from typing_extensions import override

from scnn.errors import UserError, require_range
from scnn.schemes.base import SNIPPET, Multiplications, Scheme
from scnn.schemes.sampling import Sampling, View
from scnn.schemes.streaming import FrameLike, Passes
from scnn.targets import Description, build
from scnn.tasks.detections import Detections

ZOOM = "zoom"
IDENTITY = 0.25  # the power of the finder's chance in a frame's confidence


@dataclass
class Zoom(View):
    """The window network, whose windows span `sizes` times the target's size."""

    side: int
    stride: int
    scheme: Description
    sizes: float

    def __post_init__(self) -> None:
        self.typical = torch.tensor([[0.5, 0.5, 1 / self.sizes, 1 / self.sizes]])

    @override
    def example(
        self, frames: Sequence[Any], targets: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        from scnn.schemes.follow.zooming import example  # OpenCV, which `import scnn` must not need

        return example(frames, targets, random, self.side, self.sizes)


class Follow(Scheme):
    """Finds one target on key frames, and follows it between them in a window.

    docs/schemes.md explains the arguments. Those from `m` on are the window network's.
    """

    candidates = 12

    def __init__(
        self,
        find_every: int = 24,
        lost_every: int = 4,
        lag: int = 1,
        side: int = 64,
        sizes: float = 3.0,
        stride: int = 8,
        window_every: int = 1,
        average: bool = False,
        input: str = "rgb",
        m: int | None = None,
        N: int = 16,
        rule: str = "projection",
        norm: str = "batch",
        ica: bool = True,
        basis: str = "ica",
    ) -> None:
        super().__init__()
        counts = {"find_every": find_every, "lost_every": lost_every, "lag": lag, "window_every": window_every}
        for name, value in (counts | {"side": side, "stride": stride}).items():
            if not isinstance(value, int):
                raise UserError(f"scheme.{name} must be a whole number, not {value!r}")
            require_range(f"scheme.{name}", value, 0 if name in ("lag", "window_every") else 1, 512)
        require_range("scheme.sizes", sizes, 1, 64)
        if input != "rgb" or norm != "batch":
            raise UserError("scheme=follow looks at single frames too, so it needs input=rgb and scnn.norm=batch")
        if average and m is not None:
            raise UserError("scheme.average=true takes the place of an SCNN, so it needs scnn.m=null")
        self.find_every, self.lost_every, self.lag = find_every, min(lost_every, find_every), lag
        self.window_every, self.N = window_every, N
        windows: Description = {"_target_": SNIPPET, "m": m, "N": N, "rule": rule, "ica": ica, "basis": basis}
        self.zoom = Zoom(side, stride, {"_target_": "scnn.schemes.Mean", "N": N} if average else windows, sizes)
        self.windows: Scheme = build(self.zoom.scheme, "scheme")
        self.views = {ZOOM: self.zoom}

    @property
    @override
    def sampling(self) -> Sampling:
        return Sampling(pretrains=True)

    @property
    @override
    def context(self) -> int:
        """The same however its windows are run, so that all ways are scored on the same stretches."""
        return self.N

    @property
    @override
    def latency(self) -> int:
        for_the_path = (self.lag + 1) * self.find_every - 1
        return for_the_path + max(0, self.windows.span * self.window_every - 1)

    @override
    def stream(self, frames: Iterable[FrameLike], passes: Passes) -> Iterator[tuple[FrameLike, Detections]]:
        from scnn.schemes.follow import finding, zooming

        def find(frame: Any) -> np.ndarray:
            candidates = passes.detect([[frame]])[0]
            return np.c_[candidates.boxes.double().numpy() * _box_scale(frame), candidates.confidence.double().numpy()]

        window: dict[str, Any] = {"passes": passes.views[ZOOM], "side": self.zoom.side, "sizes": self.zoom.sizes}
        look = partial(zooming.looked_at, **window)
        path = finding.path(frames, find, look, self.find_every, self.lost_every, self.lag)
        if self.window_every:
            path = zooming.along(path, span=self.windows.span, every=self.window_every, **window)
        for frame, row in path:
            identity = min(1, row[finding.FINDER_CHANCE] + finding.FINDER_FLOOR) ** IDENTITY
            confidence = torch.tensor(row[finding.CONFIDENCE] * identity, dtype=torch.float32)
            yield frame, Detections(confidence, torch.from_numpy(row[:4] / _box_scale(frame)).float())

    @override
    def ceiling_for(self, count: Callable[[], Multiplications]) -> float:
        """It leaves out the closer looks at key frames, and the finding while the target is lost."""
        multiplications = count()
        window_share = multiplications.views[ZOOM] / multiplications.total
        windows = window_share / self.window_every if self.window_every else 0
        return 1 / (1 / self.find_every + windows)

    @override
    def pretraining(self) -> Description:
        zoom = self.zoom
        return {"_target_": "scnn.schemes.Follow", "side": zoom.side, "sizes": zoom.sizes, "stride": zoom.stride}

    @override
    def shortened(self, span: int) -> dict[str, Any]:
        m = self.windows.m
        return {"N": max(2, span), "m": None if m is None or span == 1 else min(m, span - 1)}

    @override
    def describe(self) -> dict[str, Any]:
        return self.windows.describe() | {"find_every": self.find_every, "window_every": self.window_every}


def _box_scale(frame: Any) -> tuple[int, ...]:
    """Return the factors that turn a box from fractions of the frame into the footage's pixels."""
    height, width = frame.original.shape[:2]
    return width, height, width, height
