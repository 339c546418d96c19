"""Detectors timed beside their per-frame baseline, each at its best batch."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scnn.engine import pipelines
from scnn.engine.engine import Engine
from scnn.engine.runner import Runner
from scnn.evaluation.memory import peak_megabytes
from scnn.evaluation.timing import Candidate, fastest, finalists, race, ranked
from scnn.model.detector import Detector, Forward
from scnn.schemes.streaming import Frame

BATCHES = {"cpu": (1, 4, 16, 64), "cuda": (16, 64, 256, 1024)}  # frames a call, tried in this order
SLOW_CALL_SECONDS = 0.35  # beyond 16 frames, a larger batch gains nothing once a call takes this long
GPU_MEMORY_SHARE = 0.025  # a call that takes more is not tried at four times the batch: graphs keep their memory
LEAST_KEY_FRAMES = 16  # of a timed clip

Peers = Callable[[Detector, Tensor], Iterable[Candidate]]  # other runtimes, for a per-frame network and some snippets


class Setting(NamedTuple):
    """A detector that runs on every k-th frame."""

    detector: Detector
    every: int = 1
    clips: Sequence[Sequence[Frame]] = ()  # to time it on, if its speed depends on the footage

    @property
    def is_one_pass(self) -> bool:
        """Whether a forward pass on each snippet is all that it does."""
        return self.every == 1 and not self.detector.scheme.depends_on_footage and not self.detector.task.tracker.links


class FrameInMemory(NamedTuple):
    """A frame that costs nothing to read."""

    time: float
    pixels: Tensor
    original: Any = None


def snippets_from(frames: Tensor, count: int, span: int) -> Tensor:
    """Arrange about `count` frames as snippets [B, span, 3, H, W], going round the frames [n, H, W, 3] as needed."""
    index = torch.arange(max(1, count // span) * span, device=frames.device) % len(frames)
    return frames[index].unflatten(0, (-1, span)).movedim(-1, 2)


def forward_pass(name: str, engine: Engine, pipeline: Forward, snippets: Tensor) -> Candidate:
    """Prepare one forward pass on these snippets for timing."""
    call = engine.call_of(pipeline, snippets)
    return Candidate(name, call, snippets.shape[:2].numel(), snippets.device, pipeline).warmed_up()


def _at_batches(
    name: str, engine: Engine, pipeline: Forward, frames: Tensor, span: int, batches: Sequence[int]
) -> list[Candidate]:
    """Try a pipeline at growing batches. Keep the smallest and the two fastest, and so free the others' memory."""
    tried: list[Candidate] = []
    for count in sorted({max(1, batch // span) * span for batch in batches}):
        snippets = snippets_from(frames, count, span)
        tried.append(forward_pass(name, engine, pipeline, snippets))
        if (count >= 16 and min(tried[-1].seconds) > SLOW_CALL_SECONDS) or _fills_the_gpu(pipeline, snippets):
            break
    return [tried[0], *ranked(tried[1:])[:2]]


def _fills_the_gpu(pipeline: Forward, snippets: Tensor) -> bool:
    if not snippets.is_cuda:
        return False
    needed = 1e6 * peak_megabytes(partial(pipeline, snippets), snippets.device)
    return needed > GPU_MEMORY_SHARE * torch.cuda.mem_get_info(snippets.device)[1]


def _batches(engine: Engine) -> tuple[int, ...]:
    """These serve a detector and its baselines alike. On a CPU, torch.compile's minute for each size buys little."""
    return (16,) if (engine.name, engine.device.type) == ("inductor", "cpu") else BATCHES[engine.device.type]


def _best_pass(detector: Detector, engine: Engine, frames: Tensor, batch_frames: int | None) -> Candidate:
    batches = _batches(engine) if batch_frames is None else [batch_frames]
    name, span = engine.name_for(detector), detector.scheme.span
    return fastest(_at_batches(name, engine, engine.pipeline(detector), frames, span, batches))


def _baseline_pipelines(baseline: Detector, engine: Engine, exhaustive: bool) -> dict[str, Forward]:
    """Build the per-frame network in each way that may be the fastest. `exhaustive` adds torch's own to our kernels."""
    name, int8 = engine.name_for(baseline), engine.precision == "int8"
    tries_torch = name != "kernels" or (exhaustive and not int8)  # torch's engines have no int8
    built = {}
    if tries_torch:
        built["eager"] = pipelines.folded(baseline, engine.dtype)
    if name == "kernels":
        fused = partial(pipelines.fused, baseline, engine.dtype, engine.cache, int8=int8)
        built["kernels"] = fused()
        if exhaustive or engine.device.type == "cuda":
            built["kernels, our epilogues"] = fused(in_library=False)
    if tries_torch and name != "eager":
        built["torch.compile"] = pipelines.inductor(baseline, engine.dtype)
    return built


def _whole_clips(setting: Setting, best_pass: Candidate, engine: Engine, frames: Tensor) -> Candidate:
    """Prepare the detector's whole stream for timing, with all the work between its passes."""
    detector, every, clips = setting
    runner = Runner(detector, engine, best_pass.frames, best_pass.pipeline)
    counted = sum(map(len, clips))
    if not detector.scheme.depends_on_footage:  # whole batches of key frames, as a long video has
        key_frames = best_pass.frames * max(1, LEAST_KEY_FRAMES // best_pass.frames)
        there_and_back = [*frames, *frames.flip(0)]  # so that it has no cut
        numbers = range((key_frames - 1) * every + 1)
        clips = [[FrameInMemory(number / 30, there_and_back[number % len(there_and_back)]) for number in numbers]]
        counted = key_frames * every

    def call() -> None:
        for clip in clips:
            deque(runner.stream(clip, every), maxlen=0)

    return Candidate(best_pass.name, call, counted, engine.device).warmed_up()


@dataclass(frozen=True)
class Contest:
    """The outcome of timing detectors of one architecture beside that network run per frame."""

    passes: dict[Detector, Candidate]  # each detector's forward pass at its best batch
    baseline_pass: Candidate
    single_frame_pass: Candidate  # the baseline at one frame a call
    timed: list[Candidate]  # for each setting
    batches: list[int]  # for each setting, the frames of one forward pass
    baseline: Candidate  # timed as the settings are
    single_frame: Candidate  # the same at one frame a call
    peer: Candidate | None  # the fastest other runtime, if they were asked

    def speeds(self, per_frame_fps: float | None = None) -> list[dict[str, Any]]:
        """Return each setting's fields in result.json, scaled so that the baseline runs at `per_frame_fps`."""
        scale = 1.0 if per_frame_fps is None else per_frame_fps / self.baseline.fps
        return [
            {
                "fps": scale * candidate.fps,
                "timed_fps": candidate.fps,
                "fps_spread": candidate.spread,
                "batch_frames": batch,
                "per_frame_fps": scale * self.baseline.fps,
                "per_frame_spread": self.baseline.spread,
                "per_frame_batch": self.baseline_pass.frames,
                "baseline": self.baseline.name,
                "speedup": candidate.fps / self.baseline.fps,
                "single_frame_fps": scale * self.single_frame.fps,
                "speedup_single_frame": candidate.fps / self.single_frame.fps,
            }
            for candidate, batch in zip(self.timed, self.batches, strict=True)
        ]


def run_contest(
    settings: Sequence[Setting],
    engine: Engine,
    frames: Tensor,
    *,
    whole_clips: bool = True,
    rounds: int = 5,
    exhaustive: bool = False,
    batch_frames: int | None = None,
    peers: Peers | None = None,
) -> Contest:
    """Time settings that share a per-frame baseline, from adjacent uint8 frames [n, H, W, 3] in the device's memory.

    All sides run whole clips, or with `whole_clips=False` their forward pass alone. Without `batch_frames`, each
    runs at its best batch.
    """
    frames, first = frames.to(engine.device), settings[0].detector
    per_frame = first.variant(first.spec.baseline).to(engine.device).eval()
    span = per_frame.scheme.span
    with engine.active():
        tried = []
        for name, pipeline in _baseline_pipelines(per_frame, engine, exhaustive).items():
            try:
                tried += _at_batches(name, engine, pipeline, frames, span, (1, *_batches(engine)))
            except pipelines.CannotCompile as error:
                print(f"Note: one baseline is left out, as {error}", flush=True)
        batched, *runners_up = ranked(tried)[:2]  # both race on: a slow moment must not weaken the baseline
        single = fastest([candidate for candidate in tried if candidate.frames == span])

        def is_baseline(detector: Detector) -> bool:
            return detector.scheme.is_baseline and detector.scheme.span == span and batch_frames is None

        def as_timed(setting: Setting, best_pass: Candidate) -> Candidate:
            return _whole_clips(setting, best_pass, engine, frames) if whole_clips else best_pass

        passes = {
            detector: batched if is_baseline(detector) else _best_pass(detector, engine, frames, batch_frames)
            for detector in dict.fromkeys(setting.detector for setting in settings)
        }
        baselines = {best: as_timed(Setting(per_frame), best) for best in dict.fromkeys([batched, *runners_up, single])}
        timed = [
            None
            if is_baseline(setting.detector) and setting.every == 1
            else as_timed(setting, passes[setting.detector])
            for setting in settings
        ]
        others = [] if peers is None else peers(per_frame, snippets_from(frames, BATCHES["cpu"][-1], span))
        leaders = finalists([peer.warmed_up() for peer in others])
        race([*filter(None, timed), *baselines.values(), single, *leaders], rounds)
    winner = max(baselines, key=lambda best: baselines[best].fps)
    best_passes = [passes[one.detector] if rival else winner for one, rival in zip(settings, timed, strict=True)]
    return Contest(
        passes,
        baseline_pass=winner,
        single_frame_pass=single,
        timed=[candidate or baselines[winner] for candidate in timed],
        batches=[best.frames for best in best_passes],
        baseline=baselines[winner],
        single_frame=baselines[single],
        peer=max(leaders, key=lambda peer: peer.fps, default=None),
    )
