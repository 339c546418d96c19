"""Opening a checkpoint as a predictor. Like `import scnn`, this needs torch alone."""

import os
from pathlib import Path
from typing import Any

from scnn.engine.engine import Engine
from scnn.inference.predictor import Predictor
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector


def ensure_calibrated(detector: Detector, stored: Checkpoint, engine: Engine) -> None:
    """Give a checkpoint's detector the ranges that int8 needs, if the engine runs in int8 and the file has none."""
    if engine.precision == "int8" and "calibration" not in stored.run:
        from scnn.evaluation.calibrating import calibrate_checkpoint  # whose readers would slow every start

        detector.calibrated(calibrate_checkpoint(stored, engine.cache))


def load(
    checkpoint: str | os.PathLike[str],
    *,
    device: str = "auto",
    engine: str = "auto",
    precision: str = "auto",
    detect_every: int | None = None,
    conf: float | None = None,
    cache: str | os.PathLike[str] = "outputs/cache",
    trust: bool = False,
    **changes: Any,
) -> Predictor:
    """Open a trained detector. `m`, `N` and `rule` may differ from those it was trained with.

    `scheme="sparse"`, perhaps with a `threshold` and a `margin`, runs a per-frame network only where frames move.

    It takes the fast path if there is a compiler, and keeps that path's kernels under `cache`. `engine="eager"` runs
    the plain layers. `trust=True` lets the checkpoint import and call parts from outside scnn and the supported model
    libraries.
    """
    stored = Checkpoint.read(Path(checkpoint), trust)
    every = stored.run["detect_every"] if detect_every is None else detect_every
    detector = stored.detector(conf=conf, **changes)
    chosen_engine = Engine.choose(engine, device, precision, Path(cache))
    ensure_calibrated(detector, stored, chosen_engine)
    return Predictor(detector, chosen_engine, every)
