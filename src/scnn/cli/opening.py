"""The checkpoint that a command names, ready to run."""

import sys
from pathlib import Path

from scnn.cli.arguments import Arguments, CheckpointOptions, RunningOptions
from scnn.detection.detector import Detector
from scnn.engine.hardware import choose_device, choose_dtype
from scnn.engine.runner import Engine
from scnn.inference.checkpoint import Checkpoint
from scnn.inference.predictor import Predictor


def allow_own_backbones(arguments: Arguments) -> None:
    sys.path.extend(str(folder.resolve()) for folder in (Path.cwd(), arguments.config_dir) if folder)


def open_detector(options: CheckpointOptions, arguments: Arguments) -> tuple[Checkpoint, Detector]:
    stored = Checkpoint.read(Path(options.checkpoint).expanduser())
    if options.trust:
        allow_own_backbones(arguments)
    return stored, stored.detector(trust=options.trust, **options.scnn.given())


def open_predictor(options: RunningOptions, arguments: Arguments) -> tuple[Checkpoint, Predictor]:
    stored, detector = open_detector(options, arguments)
    device, cache = choose_device(options.device), Path(options.outputs).expanduser() / "cache"
    engine = Engine(options.engine or stored.run["engine"], device, choose_dtype(device, options.precision), cache)
    every = stored.run["detect_every"] if options.detect_every is None else options.detect_every
    return stored, Predictor(detector, engine, every)
