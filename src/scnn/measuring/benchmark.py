"""The benchmark's measurements for one backbone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.engine import hardware
from scnn.engine.calibration import ADJACENT_FRAMES, calibration
from scnn.engine.runner import Engine
from scnn.errors import UserError
from scnn.measuring import timing
from scnn.measuring.memory import peak_megabytes
from scnn.measuring.timing import Candidate
from scnn.model.detector import Detector
from scnn.tasks.base import Annotations

Row = dict[str, Any]


def _memory(candidate: Candidate, footage: Tensor, span: int) -> float:
    assert candidate.pipeline is not None
    snippets = timing.snippets_from(footage, candidate.frames, span)
    return peak_megabytes(partial(candidate.pipeline, snippets), footage.device)


def _stage_shares(candidate: Candidate, footage: Tensor, span: int) -> dict[str, float]:
    pipeline, stages = candidate.pipeline, []
    assert pipeline is not None
    value = timing.snippets_from(footage, candidate.frames, span)
    after_backbone = replace(pipeline, backbone=torch.nn.Identity()).detect
    for name, stage in (("extraction", pipeline.encode), ("backbone", pipeline.backbone), ("head", after_backbone)):
        call = partial(stage, value)
        stages.append(timing.prepare(name, call, candidate.frames, footage.device, pipeline.capturable))
        value = call()
    timing.race(stages, 2)
    return {stage.name: stage.median / sum(other.median for other in stages) for stage in stages}


def _identity(detector: Detector, engine: Engine) -> Row:
    spec = detector.spec
    return detector.scheme.describe() | {
        "scheme": type(detector.scheme).__name__.lower(),
        "head": re.sub(r"(?<!^)(?=[A-Z])", "_", type(detector.head).__name__.removesuffix("Head")).lower(),
        "pixels": f"{spec.width}x{spec.height}",
        "precision": engine.precision,
        "hardware": hardware.describe(engine.device),
    }


def _against_the_peer(speeds: Row, peer: Candidate | None) -> Row:
    """The headline speed-up is over the fastest per-frame network, whoever's it is."""
    return {
        "peer": peer and peer.name,
        "peer_fps": peer and peer.fps,
        "speedup": speeds["fps"] / max(speeds["per_frame_fps"], peer.fps if peer else 0),
    }


def inference_rows(
    detectors: Sequence[tuple[Detector, int]],
    engine: Engine,
    whole: timing.Footage,
    *,
    rounds: int,
    exhaustive: bool,
    frame_rate: float,
    batch_frames: int | None,
    peers: timing.Peers | None,
) -> list[Row]:
    """One row for each (detector, detect_every). The detectors share one per-frame twin."""
    for detector, _ in detectors:
        if engine.precision == "int8" and not detector.ranges:  # any ranges take the same time
            detector.calibrated(calibration(detector, [own[:ADJACENT_FRAMES] for own in whole.clips]))
    contest = timing.against_twin(detectors, engine, whole, rounds, exhaustive, batch_frames, peers)
    footage = whole.frames.to(engine.device)
    details: dict[Detector, Row] = {}
    with engine.active():
        baseline_memory = _memory(contest.bare, footage, contest.single.frames)
        for detector, best in contest.dense.items():
            span = detector.scheme.span
            alone = best if best.frames == span or not detector.scheme.is_per_frame else contest.single
            if alone.frames != span:
                alone = timing.at_batch(
                    "alone", engine, engine.pipeline(detector), timing.snippets_from(footage, span, span)
                )
            details[detector] = {
                "stages": _stage_shares(best, footage, span),
                "peak_memory_mb": _memory(best, footage, span),
                "per_frame_peak_memory_mb": baseline_memory,
                "compute_ms": 1000 * alone.median,
                "per_frame_latency_ms": 1000 * contest.single.median,
            }
    rows = []
    for (detector, every), speeds in zip(detectors, contest.speeds(), strict=True):
        described = detector.describe(every)
        wait_ms = 1000 * described["delay"] / frame_rate
        rows.append(
            _identity(detector, engine)
            | described
            | {"engine": engine.name_for(detector)}
            | speeds
            | _against_the_peer(speeds, contest.peer)
            | details[detector]
            | {"latency_ms": wait_ms + details[detector]["compute_ms"]}
        )
    return rows


def _training_step(detector: Detector, engine: Engine, snippets: Tensor) -> Callable[[], None]:
    """Forward pass, backward pass and SGD update, extraction aside."""
    detector.to(engine.device).train()
    frames, terms = snippets.float(), detector.task.loss_terms().values()
    planes = detector.stages.encode(frames)
    one = Annotations(1, np.zeros(1, int), np.array([[0.5, 0.5, 0.1, 0.1]]), np.array([""]), np.zeros(1, bool))
    (target,) = detector.task.targets([one])[0].to(frames.device)
    targets = target.expand(*frames.shape[:2], *target.shape)
    times = torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])
    optimiser = torch.optim.SGD(detector.parameters(), lr=1e-6, momentum=0.9)
    mixed = engine.dtype == torch.bfloat16

    def step() -> None:
        with torch.enable_grad():
            with torch.autocast(engine.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
                raw = detector.stages.raw(planes)
            matched = detector.task.match(detector.head, raw, targets, times, times >= 0)
            torch.stack([term.function(matched) for term in terms]).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def training_row(detector: Detector, engine: Engine, footage: Tensor, frames: int, rounds: int) -> Row:
    """One training step against the per-frame network's on as many frames. On a GPU both are CUDA graphs."""
    if engine.precision == "int8":
        raise UserError("precision=int8 is for inference")
    if detector.views:
        raise UserError("mode=training times one network, and this scheme trains several")
    snippets = timing.snippets_from(footage, frames, detector.scheme.span)
    count = snippets.shape[:2].numel()
    with engine.active():
        steps = [
            _training_step(detector.variant(detector.spec), engine, snippets),
            _training_step(detector.variant(detector.spec.twin), engine, snippets.flatten(0, 1).unsqueeze(1)),
        ]
        own, twin = (timing.prepare("step", step, count, engine.device, capturable=True) for step in steps)
        timing.race([own, twin], rounds)
        memory = [peak_megabytes(step, engine.device) for step in steps]
    return _identity(detector, engine) | {
        "batch_frames": count,
        "fps": own.fps,
        "fps_spread": own.spread,
        "per_frame_fps": twin.fps,
        "speedup": own.fps / twin.fps,
        "ceiling": detector.ceiling,
        "peak_memory_mb": memory[0],
        "per_frame_peak_memory_mb": memory[1],
    }
