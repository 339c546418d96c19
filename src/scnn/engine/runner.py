"""Running a detector on snippets from anywhere, by the chosen engine."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import which
from typing import Any

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.hardware import choose_device, choose_dtype
from scnn.engine.operations import Kernels
from scnn.errors import require_choice
from scnn.model.detector import Detector, Forward
from scnn.schemes.streaming import Frame, Passes, stacked

ENGINES = ("auto", "compiled", "eager", "kernels", "inductor")
# What `engine=compiled` asks for. The GPU kernels have never run on a GPU, so there they must be named.
FAST_ENGINE = {"cpu": "kernels", "cuda": "inductor"}
# Frames a call.
RUNNING_BATCH = {"cpu": 16, "cuda": 64}


@dataclass
class Engine:
    """How and where a detector runs. Compiled code is kept under `cache`."""

    name: str
    device: torch.device
    dtype: torch.dtype
    cache: Path

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ENGINES)
        if self.name == "auto":
            self.name = "compiled" if self.device.type == "cuda" or which(os.environ.get("CXX", "c++")) else "eager"
        self.name = FAST_ENGINE[self.device.type] if self.name == "compiled" else self.name

    @classmethod
    def choose(cls, name: str, device: str, precision: str, cache: Path) -> "Engine":
        place = choose_device(device)
        return cls(name, place, choose_dtype(place, precision), cache)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def name_for(self, detector: Detector) -> str:
        """What really runs: a detector without a fast path gets the plain layers."""
        return self.name if pipelines.has_fast_path(detector) else "eager"

    def check(self) -> None:
        """Compile one kernel, so that a missing compiler shows before training and not after it."""
        if self.name == "kernels":
            kernels = Kernels(2, 1, False, self.device, self.dtype, self.cache)
            with self.active():
                kernels.sources(torch.zeros(1, 2, 4, 4, 3, dtype=torch.uint8, device=self.device))

    def pipeline(self, detector: Detector) -> Forward:
        detector.to(self.device).eval()
        if (name := self.name_for(detector)) == "eager":
            return pipelines.plain(detector, self.dtype)
        return (pipelines.fused if name == "kernels" else pipelines.inductor)(detector, self.dtype, self.cache)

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
    """Detections [B, n, ...] for uint8 snippets [B, n, 3, H, W], at most `batch` snippets a call."""

    def __init__(self, detector: Detector, engine: Engine) -> None:
        self.detector, self.engine, self.span = detector, engine, detector.scheme.span
        self.batch = max(1, RUNNING_BATCH[engine.device.type] // self.span)
        with engine.active():
            self.pipeline = engine.pipeline(detector)
        self.plain = pipelines.plain(detector, engine.dtype)
        name = engine.name_for(detector)
        self.fixed_batch = name == "inductor" or (name == "kernels" and engine.device.type == "cuda")
        self.replay: Callable[[], Tensor] | None = None
        self.views = {name: Runner(view, engine) for name, view in detector.views.items()}

    def passes(self, frames: int | None = None) -> Passes:
        """With about this many frames a call, where the engine allows."""
        batch = self.batch if frames is None else max(1, frames // self.span)
        views = {name: view.passes(frames) for name, view in self.views.items()}
        return Passes(self.detect, min(batch, self.batch) if self.fixed_batch else batch, views)

    def detect(self, snippets: Sequence[Sequence[Frame]]) -> Tensor:
        return self(stacked(snippets))

    def __call__(self, frames: Tensor) -> Tensor:
        frames = frames.to(self.engine.device)
        with self.engine.active():
            if frames.shape[1] != self.span:  # a clip shorter than N: not worth code of its own
                return self.plain(frames).float()
            if not self.fixed_batch:
                return self.pipeline(frames).float()
            if self.replay is None:
                self.inputs = frames.new_zeros(self.batch, self.span, *frames.shape[3:], 3).movedim(-1, 2)
                call = partial(self.pipeline, self.inputs)
                self.replay = captured(call) if self.engine.name == "kernels" and self.pipeline.capturable else call
            # Snippets are independent, so a short batch leaves stale ones in the input and ignores their boxes.
            self.inputs[: len(frames)] = frames
            return self.replay()[: len(frames)].clone()
