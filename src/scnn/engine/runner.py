"""Running a detector on snippets from anywhere, by the chosen engine."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from scnn.detection.detector import Detector
from scnn.engine import pipelines
from scnn.engine.operations import Kernels
from scnn.network.registry import require_choice

ENGINES = ("compiled", "eager")


@dataclass(frozen=True)
class Engine:
    """How and where a detector runs. Compiled code is kept under `cache`."""

    name: str
    device: torch.device
    dtype: torch.dtype
    cache: Path

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ENGINES)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def is_fast_for(self, detector: Detector) -> bool:
        return self.name == "compiled" and pipelines.has_fast_path(detector)

    def name_for(self, detector: Detector) -> str:
        """What really runs: a detector without a fast path gets the plain layers."""
        return self.name if self.is_fast_for(detector) else "eager"

    def check(self) -> None:
        """Compile one kernel, so that a missing compiler shows before training and not after it."""
        if self.name == "compiled":
            kernels = Kernels(2, 1, False, self.device, self.dtype, self.cache / "kernels")
            with self.active():
                kernels.sources(torch.zeros(1, 2, 4, 4, 3, dtype=torch.uint8, device=self.device))

    def pipeline(self, detector: Detector) -> pipelines.Pipeline:
        detector.to(self.device).eval()
        if self.is_fast_for(detector):
            return pipelines.fused(detector, self.dtype, self.cache)
        return pipelines.plain(detector, self.dtype)

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
                # TF32 would make float32 a thousand times less exact than it says.
                tf32 = self.dtype != torch.float32
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32))
            yield


def captured(function: Callable[[], Any]) -> Callable[[], Any]:
    """The function as a CUDA graph. Each replay returns the same tensors, overwritten."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = function()

    def replay(_keep_alive: object = function) -> Any:
        graph.replay()
        return result

    return replay


class Runner:
    """Detections [B, n, 5] for uint8 snippets [B, n, 3, H, W], at most `batch` snippets a call."""

    def __init__(self, detector: Detector, engine: Engine) -> None:
        self.detector, self.engine, self.span = detector, engine, detector.spec.span
        self.batch = max(1, (64 if engine.device.type == "cuda" else 16) // self.span)
        with engine.active():
            self.pipeline = engine.pipeline(detector)
        self.plain = pipelines.plain(detector, engine.dtype)
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, frames: Tensor) -> Tensor:
        frames = frames.movedim(2, -1).to(self.engine.device).contiguous()
        with self.engine.active():
            if frames.shape[1] != self.span:  # a clip shorter than N: not worth kernels of its own
                return self.plain(frames).float()
            if not (frames.is_cuda and self.pipeline.capturable):
                return self.pipeline(frames).float()
            if self.replay is None:
                self.inputs = inputs = frames.new_zeros(self.batch, *frames.shape[1:])
                pipeline = self.pipeline
                self.replay = captured(lambda: pipeline(inputs))
            # Snippets are independent, so a short batch leaves stale ones in the graph's input and ignores them.
            self.inputs[: len(frames)] = frames
            return self.replay()[: len(frames)].clone()
