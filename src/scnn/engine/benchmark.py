"""The benchmark's measurements for one backbone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from scnn.detection.detector import Detector
from scnn.detection.loss import loss_terms
from scnn.engine import hardware, timing
from scnn.engine.memory import peak_megabytes
from scnn.engine.runner import Engine
from scnn.engine.timing import Candidate

Row = dict[str, Any]


def _memory(candidate: Candidate, footage: Tensor, span: int) -> float:
    assert candidate.pipeline is not None
    snippets = timing.snippets_from(footage, candidate.frames, span)
    return peak_megabytes(partial(candidate.pipeline, snippets), footage.device)


def _stage_shares(candidate: Candidate, footage: Tensor, span: int) -> dict[str, float]:
    pipeline, stages = candidate.pipeline, []
    assert pipeline is not None
    value = timing.snippets_from(footage, candidate.frames, span)
    for name in ("extraction", "backbone", "head"):
        call = partial(getattr(pipeline, name), value)
        stages.append(timing.prepare(name, call, candidate.frames, footage.device, pipeline.capturable))
        value = call()
    timing.race(stages, 2)
    return {stage.name: stage.median / sum(other.median for other in stages) for stage in stages}


def _identity(detector: Detector, engine: Engine) -> Row:
    spec = detector.spec
    return {
        "m": spec.m,
        "N": spec.N,
        "rule": None if spec.m is None else spec.rule,
        "head": spec.head,
        "pixels": f"{spec.width}x{spec.height}",
        "precision": engine.precision,
        "hardware": hardware.describe(engine.device),
    }


def inference_rows(
    detectors: Sequence[tuple[Detector, int]],
    engine: Engine,
    footage: Tensor,
    *,
    rounds: int,
    exhaustive: bool,
    frame_rate: float,
    batch_frames: int | None,
) -> list[Row]:
    """One row for each (detector, detect_every). The detectors share one per-frame twin."""
    with engine.active():
        batched, single = timing.baselines(detectors[0][0].variant(m=None), engine, footage, exhaustive=exhaustive)

        def candidate(detector: Detector, frames: int | None) -> Candidate:
            if frames is None:
                return batched if detector.spec.m is None else timing.at_best_batch(detector, engine, footage)
            snippets = timing.snippets_from(footage, frames, detector.spec.span)
            return timing.at_batch("fixed batch", engine.pipeline(detector), snippets)

        dense = {detector: candidate(detector, batch_frames) for detector in dict(detectors)}
        own = [timing.skipping(dense[detector], every) for detector, every in detectors]
        timing.race([*own, batched, single], rounds)
        baseline_memory = _memory(batched, footage, 1)
        details: dict[Detector, Row] = {}
        for detector, best in dense.items():
            span = detector.spec.span
            alone = best if best.frames == span else single if span == 1 else candidate(detector, span)
            details[detector] = {
                "stages": _stage_shares(best, footage, span),
                "peak_memory_mb": _memory(best, footage, span),
                "per_frame_peak_memory_mb": baseline_memory,
                "compute_ms": 1000 * alone.median,
                "per_frame_latency_ms": 1000 * single.median,
            }
    rows = []
    for (detector, every), timed in zip(detectors, own, strict=True):
        # The oldest frame that is not yet reported waits for the snippet's last one.
        wait_ms = 1000 * (detector.spec.span * every - 1) / frame_rate
        rows.append(
            _identity(detector, engine)
            | {"detect_every": every, "engine": engine.name_for(detector), "ceiling": detector.spec.ceiling * every}
            | timing.compare(timed, batched, single)
            | details[detector]
            | {"latency_ms": wait_ms + details[detector]["compute_ms"]}
        )
    return rows


def _training_step(detector: Detector, engine: Engine, snippets: Tensor) -> Callable[[], None]:
    """Forward pass, backward pass and SGD update, on inputs as the data module hands them out."""
    detector.to(engine.device).train()
    frames = snippets.movedim(-1, 2).float()
    inputs = frames if detector.spec.m is None else detector.extract(frames)
    targets = frames.new_tensor([0.5, 0.5, 0.1, 0.1]).expand(*frames.shape[:2], 4)
    times = torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])
    optimiser = torch.optim.SGD(detector.parameters(), lr=1e-6, momentum=0.9)
    mixed = engine.dtype == torch.bfloat16

    def step() -> None:
        with torch.enable_grad():
            with torch.autocast(engine.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
                raw = detector.raw(detector.features(inputs))
            torch.stack(list(loss_terms(detector.head, raw, targets, times, 1.0, 2).values())).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def training_row(detector: Detector, engine: Engine, footage: Tensor, frames: int, rounds: int) -> Row:
    """One training step against the per-frame network's on as many frames. On a GPU both are CUDA graphs."""
    snippets = timing.snippets_from(footage, frames, detector.spec.span)
    count = snippets.shape[:2].numel()
    with engine.active():
        steps = [
            _training_step(detector.variant(), engine, snippets),
            _training_step(detector.variant(m=None), engine, snippets.flatten(0, 1).unsqueeze(1)),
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
        "ceiling": detector.spec.ceiling,
        "peak_memory_mb": memory[0],
        "per_frame_peak_memory_mb": memory[1],
    }
