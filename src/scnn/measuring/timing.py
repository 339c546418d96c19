"""Timing detectors against each other: in one process, in turn, after warm-up."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.graphs import captured
from scnn.engine.runner import Engine, Runner
from scnn.measuring.memory import peak_megabytes
from scnn.model.detector import Detector, Forward
from scnn.schemes.cuts import changes
from scnn.schemes.streaming import Frame

# Frames a call, tried in this order.
BATCHES = {"cpu": (1, 4, 16, 64), "cuda": (16, 64, 256, 1024)}
SLOW_CALL_SECONDS = 0.35  # beyond 16 frames, a larger batch gains nothing once a call takes this long
GPU_MEMORY_SHARE = 0.025  # a call that takes more is not tried at four times the batch: graphs keep their memory
SAMPLE_SECONDS = 0.1
LEAST_STREAMED = 64  # key frames

Contender = tuple[str, Callable[[], Any], int]  # another runtime's name, a call, and the frames of that call
Peers = Callable[[Detector, Tensor], Iterable[Contender]]  # for the per-frame network and some snippets


class Footage(NamedTuple):
    """What is timed on."""

    frames: Tensor  # uint8 [n, H, W, 3], adjacent
    clips: Sequence[Sequence[Frame]]  # for a scheme whose work depends on what it sees


class Held(NamedTuple):
    """A frame in memory."""

    time: float
    pixels: Tensor
    original: Any = None


@dataclass
class Candidate:
    """One way to get boxes for `frames` frames."""

    name: str
    call: Callable[[], Any]
    frames: int
    device: torch.device
    pipeline: Forward | None = None
    seconds: list[float] = field(default_factory=list)

    def sample(self) -> None:
        repeats = max(1, round(SAMPLE_SECONDS / self.seconds[-1])) if self.seconds else 1
        self._wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self.call()
        self._wait()
        self.seconds.append((time.perf_counter() - start) / repeats)

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def fps(self) -> float:
        return self.frames / self.median

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return (high - low) / self.median


def race(candidates: Iterable[Candidate], rounds: int) -> None:
    """Time the candidates in turn, so that a change in the machine's speed meets them all."""
    distinct = list({id(candidate): candidate for candidate in candidates}.values())
    for _ in range(rounds):
        for candidate in distinct:
            candidate.sample()
    for candidate in distinct:
        del candidate.seconds[:-rounds]


def snippets_from(footage: Tensor, frames: int, span: int) -> Tensor:
    """About `frames` frames as snippets [B, span, 3, H, W], going round the footage [n, H, W, 3] as needed."""
    index = torch.arange(max(1, frames // span) * span, device=footage.device) % len(footage)
    return footage[index].unflatten(0, (-1, span)).movedim(-1, 2)


def prepare(name: str, call: Callable[[], Any], frames: int, device: torch.device, capturable: bool) -> Candidate:
    """A warmed-up candidate with a first estimate of its time."""
    call = captured(call) if capturable and device.type == "cuda" else call
    call()
    candidate = Candidate(name, call, frames, device)
    candidate.sample()
    candidate.sample()
    return candidate


def at_batch(name: str, engine: Engine, pipeline: Forward, snippets: Tensor) -> Candidate:
    frames = snippets.shape[:2].numel()
    candidate = prepare(name, engine.call_of(pipeline, snippets), frames, snippets.device, capturable=False)
    candidate.pipeline = pipeline
    return candidate


def at_each_batch(
    name: str, engine: Engine, make: Callable[[], Forward], footage: Tensor, span: int, batches: Sequence[int]
) -> list[Candidate]:
    found: list[Candidate] = []
    for frames in sorted({max(1, frames // span) * span for frames in batches}):
        snippets = snippets_from(footage, frames, span)
        found.append(at_batch(name, engine, make(), snippets))
        if (frames >= 16 and min(found[-1].seconds) > SLOW_CALL_SECONDS) or _is_crowded(found[-1], snippets):
            break
    return [found[0], fastest(found[1:])] if len(found) > 2 else found  # the others' memory is given back


def _is_crowded(candidate: Candidate, snippets: Tensor) -> bool:
    if not snippets.is_cuda or candidate.pipeline is None:
        return False
    needed = 1e6 * peak_megabytes(partial(candidate.pipeline, snippets), snippets.device)
    return needed > GPU_MEMORY_SHARE * torch.cuda.mem_get_info(snippets.device)[1]


def _leaders(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: min(candidate.seconds) / candidate.frames)[:3]


def fastest(candidates: Sequence[Candidate]) -> Candidate:
    if len(leaders := _leaders(candidates)) > 1:
        race(leaders, 2)
    return min(leaders, key=lambda candidate: min(candidate.seconds) / candidate.frames)


def _batches(engine: Engine) -> tuple[int, ...]:
    """For the detector and its baselines alike. On a CPU, torch.compile's minute for each size buys little."""
    return (16,) if (engine.name, engine.device.type) == ("inductor", "cpu") else BATCHES[engine.device.type]


def at_best_batch(detector: Detector, engine: Engine, footage: Tensor) -> Candidate:
    make = cache(partial(engine.pipeline, detector))
    name = engine.name_for(detector)
    return fastest(at_each_batch(name, engine, make, footage, detector.scheme.span, _batches(engine)))


def baselines(twin: Detector, engine: Engine, footage: Tensor, *, exhaustive: bool) -> tuple[Candidate, Candidate]:
    """The fastest per-frame network at its best batch, and at one frame a call.

    `exhaustive` adds torch's eager and compiled networks to the engine's own, at the price of compiling them.
    """
    twin.to(engine.device).eval()
    makers: dict[str, Callable[[], Forward]] = {"eager": cache(partial(pipelines.folded, twin, engine.dtype))}
    int8 = engine.precision == "int8"  # which torch's own engines do not have
    fused = cache(partial(pipelines.fused, twin, engine.dtype, engine.cache, int8=int8))
    if (own := engine.name_for(twin)) == "kernels":
        makers = (makers if exhaustive and not int8 else {}) | {"kernels": fused}
        if exhaustive or engine.device.type == "cuda":
            makers["kernels, own endings"] = partial(fused, in_library=False)
    if own == "inductor" or (own == "kernels" and exhaustive and not int8):
        makers["torch.compile"] = partial(pipelines.inductor, twin, engine.dtype, engine.cache)
    batches = (1, *_batches(engine))
    found = [
        item
        for name, make in makers.items()
        for item in at_each_batch(name, engine, make, footage, twin.scheme.span, batches)
    ]
    return fastest(found), fastest([candidate for candidate in found if candidate.frames == twin.scheme.span])


def skipping(candidate: Candidate, detector: Detector, every: int, footage: Tensor) -> Candidate:
    """The candidate on every k-th frame, with the time to look for cuts and to interpolate the boxes between."""
    if every == 1:
        return candidate
    fractions = torch.arange(every, device=candidate.device) / every

    ends = snippets_from(footage, candidate.frames + 1, 1)[:, 0].movedim(1, -1)

    def call() -> Tensor:
        changes(ends)
        keys = candidate.call().flatten(0, 1)
        return detector.task.interpolate(keys, keys.roll(-1, 0), fractions)

    return prepare(candidate.name, call, candidate.frames * every, candidate.device, capturable=False)


def streamed(dense: Candidate, detector: Detector, every: int, engine: Engine, footage: Footage) -> Candidate:
    """The whole stream, from frames in the host's memory: passes at their best batch, and all the work between them."""
    runner, clips = Runner(detector, engine), footage.clips
    counted = sum(map(len, clips))
    if not detector.views:  # whole batches of key frames, as a long video has
        keys, frames = max(dense.frames, LEAST_STREAMED // dense.frames * dense.frames), footage.frames.cpu()
        clips = [[Held(index / 30, frames[index % len(frames)]) for index in range((keys - 1) * every + 1)]]
        counted = keys * every

    def call() -> None:
        for clip in clips:
            deque(detector.stream(clip, runner.passes(max(dense.frames, runner.batch * runner.span)), every), 0)

    return prepare(dense.name, call, counted, engine.device, capturable=False)


@dataclass(frozen=True)
class Contest:
    """Detectors of one architecture, timed beside that network run per frame."""

    dense: dict[Detector, Candidate]
    own: list[Candidate]  # for each setting, with its skipping
    batched: Candidate
    single: Candidate
    bare: Candidate  # `batched` without the task's linking
    peer: Candidate | None  # the fastest other runtime, if they were asked

    def speeds(self) -> list[dict[str, Any]]:
        return [
            {
                "fps": own.fps,
                "fps_spread": own.spread,
                "batch_frames": own.frames,
                "per_frame_fps": self.batched.fps,
                "per_frame_spread": self.batched.spread,
                "per_frame_batch": self.bare.frames,
                "baseline": self.batched.name,
                "speedup": own.fps / self.batched.fps,
                "single_frame_fps": self.single.fps,
                "speedup_single_frame": own.fps / self.single.fps,
            }
            for own in self.own
        ]


def against_twin(
    settings: Sequence[tuple[Detector, int]],
    engine: Engine,
    whole: Footage,
    rounds: int = 5,
    exhaustive: bool = False,
    batch_frames: int | None = None,
    peers: Peers | None = None,
) -> Contest:
    """Each setting is a detector and its `detect_every`. Without `batch_frames`, each runs at its best batch."""
    first, footage, dense = settings[0][0], whole.frames.to(engine.device), {}
    with engine.active():
        batched, single = baselines(twin := first.variant(first.spec.twin), engine, footage, exhaustive=exhaustive)
        for detector in dict(settings):
            if batch_frames is not None:
                snippets = snippets_from(footage, batch_frames, detector.scheme.span)
                dense[detector] = at_batch("fixed batch", engine, engine.pipeline(detector), snippets)
            else:
                is_twin = detector.scheme.is_per_frame and detector.scheme.span == twin.scheme.span
                dense[detector] = batched if is_twin else at_best_batch(detector, engine, footage)
        bare = batched
        if twin.task.links:  # every rival pays for it
            batched = streamed(bare, twin, 1, engine, whole)

        def timed(detector: Detector, every: int) -> Candidate:
            if dense[detector] is bare and every == 1:
                return batched
            if detector.views or detector.task.links:
                return streamed(dense[detector], detector, every, engine, whole)
            return skipping(dense[detector], detector, every, footage)

        own = [timed(*setting) for setting in settings]
        others = [] if peers is None else peers(twin, snippets_from(footage, BATCHES["cpu"][-1], twin.scheme.span))
        leaders = _leaders([prepare(*other, engine.device, capturable=False) for other in others])
        race([*own, batched, single, *leaders], rounds)
    if batched is bare and single.fps > batched.fps:  # the first trials were too few to tell
        own = [single if candidate is bare else candidate for candidate in own]
        batched = bare = single
    return Contest(dense, own, batched, single, bare, max(leaders, key=lambda own: own.fps, default=None))
