"""What goes into result.json: a run's choices, its accuracy and its speed."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from scnn.data import splits
from scnn.data.cache import FrameCache
from scnn.data.drawing import FOUND, LABELLED, with_box
from scnn.detection.boxes import cxcywh_to_xywh
from scnn.detection.detector import Detector
from scnn.engine import hardware
from scnn.engine.runner import Engine, Runner
from scnn.engine.timing import time_against_twin
from scnn.experiment.job import Run
from scnn.files import digest
from scnn.inference.checkpoint import Checkpoint
from scnn.inference.evaluation import Scorer, blind_guesses
from scnn.report.results import FORMAT, Result

SAMPLES = 8
TIMED_FRAMES = 64


def engine_for(run: Run, device: torch.device) -> Engine:
    precision = "float32" if str(run.config.trainer["precision"]).startswith("32") else "auto"
    return Engine(run.config.engine, device, hardware.choose_dtype(device, precision), run.config.cache)


def identity(run: Run) -> Result:
    config, spec = run.config, run.spec
    before = run.start.run["spent"] if run.start else {"frames": 0, "seconds": 0.0}
    return {
        "format": FORMAT,
        "backbone": run.job.backbone,
        "m": spec.m,
        "N": spec.N,
        "rule": None if spec.m is None else spec.rule,
        "norm": spec.norm,
        "head": spec.head,
        "detect_every": config.detect_every,
        "seed": config.seed,
        "data": config.data.name,
        "data_root": config.data.root,
        "synthetic": config.data.synthetic,
        "split": splits.label(config.data.split),
        "size": config.size.name,
        "pixels": f"{spec.width}x{spec.height}",
        "channels": config.size.channels,
        "recipe": config.recipe.name,
        "variant": run.job.variant,
        "init": config.init,
        "init_frames": before["frames"],
        "init_seconds": before["seconds"],
        "ceiling": spec.ceiling * config.detect_every,
        "choices": run.choices,
    }


def accuracy(run: Run, scorer: Scorer, best: Checkpoint, runner: Runner) -> Result:
    """The best checkpoint's scores, by the path that `scnn evaluate` takes."""
    parts = run.dataset.split
    result = scorer.score(runner, parts["test"])
    result |= {"validation": best.run["validation"], "blind": blind_guesses(run.dataset, parts["test"]), "points": []}
    for every in run.config.scoring.every:
        skipping, point = replace(scorer, every=every), {}
        trials = {"val": (skipping, "val"), "test": (skipping, "test")}
        if run.config.scoring.noise:
            trials["noisy"] = (replace(skipping, noise=run.config.scoring.noise), "test")
        for name, (own, part) in trials.items():
            scores = own.score(runner, parts[part])
            point[name] = {key: scores[key] for key in ("map", "hit_rate", "mean_iou", "clips")}
        result["points"].append({"every": every, **point})
    return result


def samples(run: Run, scorer: Scorer, runner: Runner) -> list[tuple[np.ndarray, str]]:
    """Test frames with the labelled box in green and the detected one in red."""
    segments, images = run.dataset.split["test"], []
    scale = torch.tensor([run.spec.width, run.spec.height] * 2)
    for whole in segments[:: max(1, len(segments) // SAMPLES)][:SAMPLES]:
        segment = whole._replace(stop=min(whole.stop, whole.start + run.spec.span * scorer.every))
        pixels = scorer.cache.read(segment.clip, [segment.start])[0]
        found = scorer.detections(runner, runner.span, 1, segment)
        for box, colour in ((run.dataset.targets_of(segment)[0], LABELLED), (found[0], FOUND)):
            pixels = with_box(pixels, (cxcywh_to_xywh(box) * scale).tolist(), colour)
        images.append((pixels, f"{run.dataset.labels[segment.clip].name}, frame {segment.start}"))
    return images


def with_speeds(untimed: Sequence[tuple[Run, Result]], engine: Engine) -> list[Result]:
    """The results with frames/s. The runs must share a per-frame twin; equal networks are timed once."""
    detectors: dict[str, Detector] = {}
    wanted: dict[tuple[Detector, int], None] = {}
    for run, _ in untimed:
        if (key := digest(asdict(run.spec))) not in detectors:
            detectors[key] = Checkpoint.read(run.best).detector(trust=True)
        wanted |= {(detectors[key], every): None for every in (run.config.detect_every, *run.config.scoring.every)}
    speeds = dict(zip(wanted, time_against_twin(list(wanted), engine, _footage(untimed[0][0])), strict=True))
    results = []
    for run, result in untimed:
        detector = detectors[digest(asdict(run.spec))]
        machine: dict[str, Any] = {
            "engine": engine.name_for(detector),
            "precision": engine.precision,
            "hardware": hardware.describe(engine.device),
            "points": [point | speeds[detector, point["every"]] for point in result["points"]],
        }
        results.append(result | speeds[detector, run.config.detect_every] | machine)
    return results


def _footage(run: Run) -> torch.Tensor:
    clip, start, stop = max(run.dataset.split["test"], key=lambda segment: segment.stop - segment.start)
    cache = FrameCache(run.dataset.clips, run.spec.height, run.spec.width, run.config.cache)
    return torch.from_numpy(cache.read(clip, range(start, min(stop, start + TIMED_FRAMES))))
