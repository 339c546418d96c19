"""The checkpoint that a command names, ready to run."""

from pathlib import Path

from scnn.cli.arguments import Arguments, CheckpointOptions, RunningOptions
from scnn.engine.runner import Engine
from scnn.experiment.composing import allow_imports
from scnn.inference.predictor import Predictor
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector


def open_detector(
    options: CheckpointOptions, arguments: Arguments, conf: float | None = None
) -> tuple[Checkpoint, Detector]:
    stored = Checkpoint.read(Path(options.checkpoint).expanduser(), options.trust)
    if options.trust:
        allow_imports(arguments.config_dir)
    return stored, stored.detector(conf=conf, **options.scnn.given())


def open_predictor(options: RunningOptions, arguments: Arguments) -> tuple[Checkpoint, Predictor]:
    stored, detector = open_detector(options, arguments, options.conf)
    cache = Path(options.outputs).expanduser() / "cache"
    engine = Engine.choose(options.engine or stored.run["engine"], options.device, options.precision, cache)
    every = stored.run["detect_every"] if options.detect_every is None else options.detect_every
    return stored, Predictor(detector, engine, every)
