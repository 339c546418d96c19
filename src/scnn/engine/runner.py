"""Running a detector on snippets from anywhere, by the chosen engine."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from shutil import which

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.graphs import replayed
from scnn.engine.hardware import choose_device, has_bfloat16
from scnn.errors import UserError, require_choice
from scnn.model.detector import Detector, Forward
from scnn.schemes.streaming import Frame, Passes, stacked

ENGINES = ("auto", "compiled", "eager", "kernels", "inductor")
PRECISIONS = ("auto", "float32", "bfloat16", "int8")
# What `engine=compiled` asks for. The GPU kernels have never run on a GPU, so there they must be named.
FAST_ENGINE = {"cpu": "kernels", "cuda": "inductor"}
# Frames a call.
RUNNING_BATCH = {"cpu": 16, "cuda": 64}
# Of the head's output, relative. Rounding stays under these in deep networks too, and a wrong layer is near 1.
LARGEST_ERROR = {torch.float32: 0.01, torch.bfloat16: 0.25}


@dataclass
class Engine:
    """How and where a detector runs. Compiled code is kept under `cache`."""

    name: str
    device: torch.device
    precision: str
    cache: Path

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ENGINES)
        require_choice("precision", self.precision, PRECISIONS)
        on_gpu = self.device.type == "cuda"
        if self.name == "auto":
            self.name = "compiled" if on_gpu or which(os.environ.get("CXX", "c++")) else "eager"
        self.name = FAST_ENGINE[self.device.type] if self.name == "compiled" else self.name
        if self.precision == "auto":  # a CPU's plain layers are the reference
            fast = (on_gpu or self.name != "eager") and has_bfloat16(self.device)
            self.precision = "bfloat16" if fast else "float32"
        elif self.precision == "bfloat16" and not has_bfloat16(self.device):
            raise UserError("this processor or GPU has no bfloat16; use precision=auto")
        elif self.precision == "int8" and (on_gpu or self.name != "kernels"):
            raise UserError("precision=int8 runs on a CPU under engine=compiled, which needs a C++ compiler")

    @classmethod
    def choose(cls, name: str, device: str, precision: str, cache: Path) -> "Engine":
        return cls(name, choose_device(device), precision, cache)

    @property
    def dtype(self) -> torch.dtype:
        """Under int8, that of the layers which stay in floating point."""
        if self.precision == "int8":
            return torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return getattr(torch, self.precision)

    def call_of(self, pipeline: Forward, snippets: Tensor) -> Callable[[], Tensor]:
        """On a GPU a CUDA graph, for a detector and its baselines alike. The plain layers do without."""
        return (
            replayed(pipeline, snippets) if snippets.is_cuda and self.name != "eager" else partial(pipeline, snippets)
        )

    def name_for(self, detector: Detector) -> str:
        """What really runs: a detector without a fast path gets the plain layers."""
        if pipelines.has_fast_path(detector):
            return self.name
        if self.precision == "int8":
            raise UserError("precision=int8 needs scnn.norm=batch, N up to 32 and a multiple of 4 pixels")
        return "eager"

    def pipeline(self, detector: Detector) -> Forward:
        detector.to(self.device).eval()
        if (name := self.name_for(detector)) == "eager":
            return pipelines.plain(detector, self.dtype)
        if name == "inductor":
            return pipelines.inductor(detector, self.dtype, self.cache)
        if self.precision == "int8" and not detector.ranges:
            raise UserError(
                "this checkpoint has no calibration for int8. Its training command with init=CHECKPOINT "
                "trainer.max_epochs=0 writes a copy that has"
            )
        return pipelines.fused(detector, self.dtype, self.cache, int8=self.precision == "int8")

    def try_out(self, detector: Detector) -> None:
        """Compile and check a detector that is not trained yet, and so not calibrated."""
        if self.name_for(detector) != "eager":
            Runner(detector, replace(self, precision=str(self.dtype).removeprefix("torch."))).try_out()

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


def verify(pipeline: Forward, detector: Detector, frames: Tensor, dtype: torch.dtype) -> None:
    """Refuse an engine that differs from the plain layers on these snippets."""
    found, wanted = (own.raw(own.encode(frames)).float() for own in (pipeline, detector.stages))
    if not (error := (found - wanted).norm() / wanted.norm().clamp_min(1e-12)) <= LARGEST_ERROR[dtype]:
        raise UserError(f"this engine differs from the plain layers by {error:.0%} here; use engine=eager")


class Runner:
    """Detections [B, n, ...] for uint8 snippets [B, n, 3, H, W]."""

    def __init__(self, detector: Detector, engine: Engine) -> None:
        self.detector, self.engine, self.span = detector, engine, detector.scheme.span
        self.batch = max(1, RUNNING_BATCH[engine.device.type] // self.span)
        with engine.active():
            self.pipeline = engine.pipeline(detector)
        self.plain = pipelines.plain(detector, engine.dtype)
        name = engine.name_for(detector)
        self.fixed_sizes = name == "inductor" or (name == "kernels" and engine.device.type == "cuda")
        self.prepared: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}  # by the count of snippets
        self.views = {name: Runner(view, engine) for name, view in detector.views.items()}

    def passes(self, frames: int | None = None) -> Passes:
        """With about this many frames a call."""
        batch = self.batch if frames is None else max(1, frames // self.span)
        return Passes(self.detect, batch, {name: view.passes(frames) for name, view in self.views.items()})

    def try_out(self) -> None:
        spec = self.detector.spec
        shape, seeded = (self.batch, self.span, spec.height, spec.width, 3), torch.Generator().manual_seed(0)
        frames = torch.randint(256, shape, generator=seeded, dtype=torch.uint8).movedim(-1, 2)
        if self.fixed_sizes:  # its first call checks itself
            self(frames)
        else:
            with self.engine.active():
                verify(self.pipeline, self.detector, frames[:2], self.engine.dtype)
        for view in self.views.values():
            view.try_out()

    def detect(self, snippets: Sequence[Sequence[Frame]]) -> Tensor:
        return self(stacked(snippets))

    def __call__(self, frames: Tensor) -> Tensor:
        frames = frames.to(self.engine.device)
        with self.engine.active():
            if frames.shape[1] != self.span:  # a clip shorter than N: not worth code of its own
                return self.plain(frames).float()
            if not self.fixed_sizes:
                return self.pipeline(frames).float()
            size = 1
            while size < len(frames):  # each size is compiled anew, so there are few
                size *= 4
            size = min(size, self.batch) if len(frames) <= self.batch else size
            if size not in self.prepared:
                self.prepared[size] = self._prepare(frames, size)
            inputs, call = self.prepared[size]
            # Snippets are independent, so a short batch leaves stale ones in the input and ignores their boxes.
            inputs[: len(frames)] = frames
            return call()[: len(frames)].to(torch.float32, copy=True)

    def _prepare(self, frames: Tensor, size: int) -> tuple[Tensor, Callable[[], Tensor]]:
        inputs = frames.movedim(2, -1)[torch.arange(size) % len(frames)].contiguous().movedim(-1, 2)
        verify(self.pipeline, self.detector, inputs, self.engine.dtype)
        return inputs, self.engine.call_of(self.pipeline, inputs)
