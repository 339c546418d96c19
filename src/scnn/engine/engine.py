"""How and where a detector runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.graphs import replayed
from scnn.engine.hardware import choose_device, has_bfloat16, has_wide_vnni
from scnn.engine.native import can_compile
from scnn.engine.sparse.pipeline import sparse
from scnn.errors import UserError, require_choice
from scnn.model.detector import Detector, Forward

ENGINES = ("auto", "compiled", "eager", "kernels", "inductor")
PRECISIONS = ("auto", "float32", "bfloat16", "int8")


def settled(name: str, precision: str, device: torch.device) -> tuple[str, str]:
    """Return the engine and the precision that `auto` and `compiled` stand for on a device."""
    on_gpu = device.type == "cuda"
    if name == "auto":
        name = "compiled" if can_compile(device) else "eager"
    if name == "compiled":
        name = "kernels"
    if precision == "auto":  # a CPU's plain layers are the reference
        precision = "bfloat16" if (on_gpu or name != "eager") and has_bfloat16(device) else "float32"
    return name, precision


def sparse_runs_in(precision: str) -> bool:
    """Tell whether `scheme=sparse` has this precision here. Its int8 exists only in our own convolution."""
    return precision != "int8" or has_wide_vnni()


@dataclass
class Engine:
    """An engine's name, a device and a precision, with each `auto` settled. Compiled code is kept under `cache`."""

    name: str
    device: torch.device
    precision: str
    cache: Path

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ENGINES)
        require_choice("precision", self.precision, PRECISIONS)
        self.name, self.precision = settled(self.name, self.precision, self.device)
        if self.precision == "bfloat16" and not has_bfloat16(self.device):
            raise UserError("this processor or GPU has no bfloat16; use precision=auto")
        if self.precision == "int8" and (self.device.type == "cuda" or self.name != "kernels"):
            raise UserError("precision=int8 runs on a CPU under engine=compiled, which needs a C++ compiler")

    @classmethod
    def choose(cls, name: str, device: str, precision: str, cache: Path) -> "Engine":
        """Make an engine from a command's options."""
        return cls(name, choose_device(device), precision, cache)

    @property
    def dtype(self) -> torch.dtype:
        """The backbone's dtype. Under int8 it is that of the layers which stay in floating point."""
        if self.precision == "int8":
            return torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return getattr(torch, self.precision)

    @property
    def has_sparse_kernels(self) -> bool:
        """Whether it can compute only where a snippet moves. Elsewhere the slow reference runs."""
        return (self.name, self.device.type) == ("kernels", "cpu")

    def call_of(self, pipeline: Forward, snippets: Tensor) -> Callable[[], Tensor]:
        """Return a call of the pipeline on whatever `snippets` then holds. On a GPU's fast path it is a CUDA graph."""
        if snippets.is_cuda and self.name != "eager":
            return replayed(pipeline, snippets)
        return partial(pipeline, snippets)

    def name_for(self, detector: Detector) -> str:
        """Name what really runs: a detector without a fast path gets the plain layers."""
        if detector.scheme.motion is not None:
            if not sparse_runs_in(self.precision):
                raise UserError("scheme=sparse in int8 needs a processor with AVX-512 VNNI; use precision=auto")
            if not self.has_sparse_kernels:
                return "eager"
        if pipelines.has_fast_path(detector):
            return self.name
        if self.precision == "int8":
            raise UserError(
                "precision=int8 needs scnn.norm=batch, N up to 32, a multiple of 4 pixels and a backbone "
                "that can be traced"
            )
        return "eager"

    def pipeline(self, detector: Detector) -> Forward:
        """Move the detector to the device, and build its forward pass in this engine."""
        detector.to(self.device).eval()
        if (name := self.name_for(detector)) == "eager":
            return pipelines.plain(detector, self.dtype)
        if name == "inductor":
            return pipelines.inductor(detector, self.dtype)
        if self.precision == "int8" and not detector.ranges:
            raise UserError(
                "this checkpoint has no calibration for int8. Its training command with init=CHECKPOINT "
                "trainer.max_epochs=0 writes a copy that has"
            )
        build = pipelines.fused if detector.scheme.motion is None else sparse
        return build(detector, self.dtype, self.cache, int8=self.precision == "int8")

    @contextmanager
    def active(self) -> Iterator[None]:
        """Set torch up for inference on the device."""
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
                # TF32 would make float32 a thousand times less exact than it says.
                tf32 = self.dtype != torch.float32
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32))
            yield
