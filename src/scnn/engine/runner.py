"""Running a detector by an engine."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.engine import Engine
from scnn.errors import UserError
from scnn.model.detector import MAIN, Detector, Forward, by_snippet
from scnn.schemes.motion import CELL
from scnn.schemes.streaming import FrameLike, Snippets, stacked
from scnn.tasks import Detections

FRAMES_PER_CALL = {"cpu": 16, "cuda": 64}
# Of the head's output, relative. Rounding stays under these in deep networks too, and a wrong layer is near 1.
LARGEST_ERROR = {torch.float32: 0.01, torch.bfloat16: 0.25}


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Return the norm of the difference, over the norm of what was expected."""
    return ((found.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-12)).item()


def require_close(fast: Tensor, plain: Tensor, dtype: torch.dtype) -> None:
    """Refuse an engine whose output differs from the plain layers' by more than rounding in this dtype explains."""
    if not (error := relative_error(fast, plain)) <= LARGEST_ERROR[dtype]:
        raise UserError(f"this engine differs from the plain layers by {error:.0%} here; use engine=eager")


def verify(pipeline: Forward, detector: Detector, frames: Tensor, dtype: torch.dtype) -> None:
    """Refuse an engine that differs from the plain layers on these snippets."""
    fast, plain = (stages.raw(stages.encode(frames)) for stages in (pipeline, detector.stages))
    require_close(fast, plain, dtype)


class NetworkRunner:
    """Runs one network, on at most `frames_per_call` frames at a time. `pipeline` replaces the engine's choice."""

    def __init__(
        self, network: Detector, engine: Engine, frames_per_call: int, pipeline: Forward | None = None
    ) -> None:
        self.network, self.engine = network, engine
        self.batch = max(1, frames_per_call // network.scheme.span)
        with engine.active():
            self.pipeline = pipeline or engine.pipeline(network)
        self.plain = pipelines.plain(network, engine.dtype)
        name = engine.name_for(network)
        self.has_fixed_sizes = name == "inductor" or (name == "kernels" and engine.device.type == "cuda")
        self.prepared: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}  # the input and the call, by batch size
        self.work: Counter[str] = Counter()  # as its scheme counts it

    def __call__(self, frames: Tensor) -> Tensor:
        """Turn uint8 snippets [B, n, 3, H, W] into the decoder's rows [B, n, ...]."""
        frames = frames.to(self.engine.device)
        with self.engine.active():
            if frames.shape[1] != self.network.scheme.span:  # a clip shorter than N is not worth code of its own
                return self._run(self.plain, frames)
            if not self.has_fixed_sizes:
                return self._run(self.pipeline, frames)
            size = self._compiled_size(len(frames))
            if size not in self.prepared:
                self.prepared[size] = self._prepare(frames, size)
            inputs, call = self.prepared[size]
            # Snippets are independent, so a short batch leaves stale ones in the input and ignores their rows.
            inputs[: len(frames)] = frames
            return call()[: len(frames)].to(torch.float32, copy=True)

    def _run(self, pipeline: Forward, frames: Tensor) -> Tensor:
        planes = pipeline.encode(frames)
        self.work.update(self.network.scheme.count_work(planes))
        return by_snippet(pipeline.detect(planes), frames).float()

    def on_snippets(self, snippets: Snippets) -> Tensor:
        """Do the same for lists of frames."""
        return self(stacked(snippets))

    def _compiled_size(self, count: int) -> int:
        """Each size is compiled anew, so a batch is rounded up to a power of four, or to a full batch."""
        size = 1
        while size < count:
            size *= 4
        return min(size, self.batch) if count <= self.batch else size

    def _prepare(self, frames: Tensor, size: int) -> tuple[Tensor, Callable[[], Tensor]]:
        inputs = frames.movedim(2, -1)[torch.arange(size) % len(frames)].contiguous().movedim(-1, 2)
        verify(self.pipeline, self.network, inputs, self.engine.dtype)
        return inputs, self.engine.call_of(self.pipeline, inputs)


class Runner:
    """Runs all networks of a detector by an engine. `pipeline` replaces the engine's choice for the main one."""

    def __init__(
        self, detector: Detector, engine: Engine, frames_per_call: int | None = None, pipeline: Forward | None = None
    ) -> None:
        self.detector, self.engine = detector, engine
        self.frames_per_call = frames_per_call or FRAMES_PER_CALL[engine.device.type]
        self.networks = {
            name: NetworkRunner(network, engine, self.frames_per_call, pipeline if name == MAIN else None)
            for name, network in detector.networks.items()
        }

    def __call__(self, frames: Tensor) -> Tensor:
        """Run the main network on uint8 snippets [B, n, 3, H, W], and return the decoder's rows [B, n, ...]."""
        return self.networks[MAIN](frames)

    def stream(
        self, frames: Iterable[FrameLike], every: int = 1, is_live: bool = False
    ) -> Iterator[tuple[FrameLike, Detections]]:
        """Yield each frame of a clip with its detections. A live source does not wait for a batch to fill."""
        calls = {name: network.on_snippets for name, network in self.networks.items()}
        return self.detector.stream(frames, calls, 1 if is_live else self.frames_per_call, every)

    def pop_work(self, every: int = 1) -> dict[str, float]:
        """Describe the work since the last call, if the scheme counts any. It ran on every `every`-th frame."""
        if not (work := self.networks[MAIN].work):
            return {}
        described = self.detector.scheme.describe_work(work, self.detector.count_multiplications())
        work.clear()
        if "ceiling" in described:
            described["ceiling"] *= every
        return described


def check_engine(engine: Engine, detector: Detector) -> None:
    """Compile a detector that is not trained yet, and compare it with the plain layers on random frames."""
    if engine.name_for(detector) == "eager":
        return
    engine = replace(engine, precision=str(engine.dtype).removeprefix("torch."))  # int8 needs a trained detector
    for runner in Runner(detector, engine).networks.values():
        network = runner.network
        shape = (max(2, runner.batch), network.scheme.span, network.spec.height, network.spec.width, 3)
        frames = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8).movedim(-1, 2)
        if network.scheme.motion is not None:  # or every snippet would take the dense path
            frames[0, 1:, :, CELL:] = frames[0, :1, :, CELL:]
        if runner.has_fixed_sizes:  # its first call checks itself
            runner(frames[: runner.batch])
        else:
            with engine.active():
                verify(runner.pipeline, network, frames[:2].to(engine.device), engine.dtype)
