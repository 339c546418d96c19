"""The benchmark's measurements for one backbone."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.engine import hardware
from scnn.engine.calibration import ADJACENT_FRAMES, calibrate
from scnn.engine.engine import Engine
from scnn.engine.graphs import captured
from scnn.engine.runner import Runner
from scnn.errors import UserError
from scnn.evaluation.contest import Contest, Peers, Setting, forward_pass, run_contest, snippets_from
from scnn.evaluation.memory import peak_megabytes
from scnn.evaluation.timing import Candidate, race
from scnn.model.detector import Detector
from scnn.tasks import Annotations

Row = dict[str, Any]


def _prepared(name: str, call: Callable[[], Any], frames: int, device: torch.device, capturable: bool) -> Candidate:
    return Candidate(name, captured(call) if capturable and device.type == "cuda" else call, frames, device).warmed_up()


def _peak_memory(forward: Candidate, frames: Tensor, span: int) -> float:
    assert forward.pipeline is not None
    return peak_megabytes(partial(forward.pipeline, snippets_from(frames, forward.frames, span)), frames.device)


def _stage_shares(forward: Candidate, frames: Tensor, span: int) -> dict[str, float]:
    pipeline, stages = forward.pipeline, []
    assert pipeline is not None
    value = snippets_from(frames, forward.frames, span)
    after_backbone = replace(pipeline, backbone=torch.nn.Identity()).detect
    for name, stage in (("extraction", pipeline.encode), ("backbone", pipeline.backbone), ("head", after_backbone)):
        call = partial(stage, value)
        stages.append(_prepared(name, call, forward.frames, frames.device, pipeline.capturable))
        value = call()
    race(stages, 2)
    return {stage.name: stage.median / sum(other.median for other in stages) for stage in stages}


def _identity(detector: Detector, engine: Engine) -> Row:
    head_words = re.findall("[A-Z][^A-Z]*", type(detector.head).__name__.removesuffix("Head"))
    return detector.scheme.describe() | {
        "scheme": type(detector.scheme).__name__.lower(),
        "head": "_".join(head_words).lower(),
        "pixels": f"{detector.spec.width}x{detector.spec.height}",
        "precision": engine.precision,
        "hardware": hardware.describe(engine.device),
    }


def _costs(detector: Detector, contest: Contest, engine: Engine, frames: Tensor) -> Row:
    """Measure where the time of a forward pass goes, its memory, and its time for one snippet alone."""
    best, single, span = contest.passes[detector], contest.single_frame_pass, detector.scheme.span
    alone = single if detector.scheme.is_baseline else best
    if alone.frames != span:
        alone = forward_pass("alone", engine, engine.pipeline(detector), snippets_from(frames, span, span))
    return {
        "stages": _stage_shares(best, frames, span),
        "peak_memory_mb": _peak_memory(best, frames, span),
        "per_frame_peak_memory_mb": _peak_memory(contest.baseline_pass, frames, single.frames),
        "compute_ms": 1000 * alone.median,
        "per_frame_latency_ms": 1000 * single.median,
    }


def _work(setting: Setting, engine: Engine) -> Row:
    """Describe the work that a setting's clips take, if that depends on what they show."""
    if not setting.detector.scheme.depends_on_footage:
        return {}
    runner = Runner(setting.detector, engine)
    for clip in setting.clips:
        deque(runner.stream(clip, setting.every), maxlen=0)
    return runner.pop_work(setting.every)


def inference_rows(
    settings: Sequence[Setting],
    engine: Engine,
    frames: Tensor,
    *,
    rounds: int,
    exhaustive: bool,
    frame_rate: float,
    batch_frames: int | None,
    peers: Peers | None,
) -> list[Row]:
    """Return a row for each of some settings that share a per-frame baseline.

    The peers run a forward pass alone, so ours do too, unless one of the settings does more than that.
    """
    for detector, _, clips in settings:
        if engine.precision == "int8" and not detector.ranges:  # any ranges take the same time
            detector.calibrated(calibrate(detector, [clip[:ADJACENT_FRAMES] for clip in clips]))
    contest = run_contest(
        settings,
        engine,
        frames,
        whole_clips=not all(setting.is_one_pass for setting in settings),
        rounds=rounds,
        exhaustive=exhaustive,
        batch_frames=batch_frames,
        peers=peers,
    )
    with engine.active():
        frames = frames.to(engine.device)
        costs = {detector: _costs(detector, contest, engine, frames) for detector in contest.passes}
    rows, peer = [], contest.peer
    for setting, speeds in zip(settings, contest.speeds(), strict=True):
        detector = setting.detector
        row = _identity(detector, engine) | detector.describe(setting.every) | speeds | costs[detector]
        row |= _work(setting, engine)
        row |= {"engine": engine.name_for(detector), "peer": peer and peer.name, "peer_fps": peer and peer.fps}
        row["speedup"] = row["fps"] / max(row["per_frame_fps"], row["peer_fps"] or 0)  # over whoever is the fastest
        row["latency_ms"] = 1000 * row["delay"] / frame_rate + row["compute_ms"]
        rows.append(row)
    return rows


def _training_step(detector: Detector, engine: Engine, snippets: Tensor) -> Callable[[], None]:
    """Return a call of the forward pass, the backward pass and an SGD update. Extraction is not part of it."""
    detector.to(engine.device).train()
    criterion, frames = detector.task.criterion, snippets.float()
    terms, planes = criterion.terms().values(), detector.stages.encode(frames)
    one_box = Annotations(1, np.zeros(1, int), np.array([[0.5, 0.5, 0.1, 0.1]]), np.array([""]), np.zeros(1, bool))
    (target,) = detector.task.targets([one_box])[0].to(frames.device)
    targets = target.expand(*frames.shape[:2], *target.shape)
    times = torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])
    optimiser = torch.optim.SGD(detector.parameters(), lr=1e-6, momentum=0.9)
    mixed = engine.dtype == torch.bfloat16

    def step() -> None:
        with torch.enable_grad():
            with torch.autocast(engine.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
                raw = detector.stages.raw(planes)
            matched = criterion.match(detector.head, raw, targets, times, labelled=times >= 0)
            torch.stack([term.function(matched) for term in terms]).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def training_row(detector: Detector, engine: Engine, frames: Tensor, batch_frames: int, rounds: int) -> Row:
    """Time one training step beside the per-frame network's on as many frames."""
    if engine.precision == "int8":
        raise UserError("precision=int8 is for inference")
    if len(detector.networks) > 1:
        raise UserError("mode=training times one network, and this scheme trains several")
    snippets = snippets_from(frames.to(engine.device), batch_frames, detector.scheme.span)
    count = snippets.shape[:2].numel()
    with engine.active():
        steps = [
            _training_step(detector.variant(detector.spec), engine, snippets),
            _training_step(detector.variant(detector.spec.baseline), engine, snippets.flatten(0, 1).unsqueeze(1)),
        ]
        # Training runs without a CUDA graph, and so does this.
        timed, baseline = (Candidate("step", step, count, engine.device).warmed_up() for step in steps)
        race([timed, baseline], rounds)
        memory, baseline_memory = (peak_megabytes(step, engine.device) for step in steps)
    return _identity(detector, engine) | {
        "batch_frames": count,
        "fps": timed.fps,
        "fps_spread": timed.spread,
        "per_frame_fps": baseline.fps,
        "speedup": timed.fps / baseline.fps,
        "ceiling": 1.0 if detector.scheme.sampling.is_per_frame else detector.ceiling,
        "peak_memory_mb": memory,
        "per_frame_peak_memory_mb": baseline_memory,
    }
