"""Comparing the ways to share work between frames, on a video without labels."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import MISSING
from torch import Tensor, nn

from scnn.acceleration.shared_part import EngineChoice
from scnn.api.arguments import EngineOptions
from scnn.api.model_file import read_model_file
from scnn.comparison.checkpoint import CheckpointSubject
from scnn.comparison.measuring import measure
from scnn.comparison.model import ModelSubject, UsersModel
from scnn.comparison.samples import Samples, in_memory
from scnn.comparison.subject import Subject
from scnn.engine.hardware import choose_device
from scnn.errors import UserError, require_range
from scnn.experiment.config.compose import allow_imports
from scnn.files import write_text
from scnn.model.checkpoint import Checkpoint
from scnn.publishing import published
from scnn.report.agreement import CAVEAT, advice, agreement_plot
from scnn.spreadsheets import csv_text
from scnn.video.frames import LARGEST_SIDE

TABLE, FIGURE = "comparison.csv", "frontier.png"
MODEL_CONFIDENCE = 0.5
LEAST_SIDE = 16


@dataclass
class Options(EngineOptions):
    """The options of `scnn compare`."""

    source: str = MISSING
    checkpoint: str | None = None
    model: str | None = None
    part: str | None = None
    width: int | None = None
    height: int | None = None
    samples: int = 6
    conf: float | None = None
    least_agreement: float = 95.0
    precision: Any = None  # that of a user's model, and `auto` for a checkpoint
    out: str | None = None
    overwrite: bool = False
    trust: bool = False

    def __post_init__(self) -> None:
        require_range("samples", self.samples, 1)
        require_range("least_agreement", self.least_agreement, 0, 100)
        if self.conf is not None:
            require_range("conf", self.conf, 0, 1)
        for name, side in (("width", self.width), ("height", self.height)):
            if side is not None:
                require_range(name, side, LEAST_SIDE, LARGEST_SIDE)


def compare(
    model: nn.Module | str | os.PathLike[str],
    video: str | os.PathLike[str],
    *,
    preprocess: Callable[[Tensor], Tensor] | None = None,
    postprocess: Callable[[Any], Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Measure each way to share work on samples of a video, and return a row for each, as `scnn compare` does.

    `model` is a module, a model's YAML file, or a checkpoint. `preprocess` turns uint8 frames [n, 3, H, W] into the
    model's input, and `postprocess` turns its outputs into boxes, labels or tensors. `options` are the command's.
    The result's `attrs` hold its `caption` and the `advice`. With `out`, it also writes the command's files.
    """
    names = [option.name for option in fields(Options) if option.name not in ("source", "checkpoint", "model")]
    if unknown := sorted(set(options) - set(names)):
        raise UserError(f"compare has no option {unknown[0]}; it takes preprocess, postprocess, {', '.join(names)}")
    if not isinstance(video, str | os.PathLike):
        raise UserError(f"the video must be the path of a file or of a folder of frames, not a {type(video).__name__}")
    settings = Options(source=os.fspath(video), **options)
    given = {"preprocess": preprocess, "postprocess": postprocess}
    functions = {name: function for name, function in given.items() if function is not None}
    if not isinstance(model, str | os.PathLike):
        return run_comparison(settings, UsersModel(model, **functions))
    if Path(model).suffix.lower() in (".yaml", ".yml"):
        return run_comparison(settings, replace(read_model_file(Path(model).expanduser()), **functions))  # type: ignore[arg-type]
    if functions:
        raise UserError("a checkpoint prepares its frames and decodes its outputs itself")
    return run_comparison(settings, Path(model))


def subject_named(options: Options, config_dir: Path | None) -> UsersModel | Path:
    """Return the model or the checkpoint's path that a command line names."""
    if (options.checkpoint is None) == (options.model is None):
        raise UserError("give either checkpoint=FILE or model=FILE.yaml")
    if options.trust or options.model:
        allow_imports(config_dir)
    return Path(str(options.checkpoint)) if options.model is None else read_model_file(Path(options.model).expanduser())


def run_comparison(options: Options, compared: UsersModel | Path) -> pd.DataFrame:
    """Compare the ways to run a model or a checkpoint, and write the files if `options.out` names a folder."""
    samples = Samples(options.source, options.samples)
    subject = _checkpoint(compared, options) if isinstance(compared, Path) else _model(compared, samples, options)
    with ExitStack() as stack:
        if options.out is not None:  # first, so that an occupied folder is named before the long work
            out = Path(options.out).expanduser()
            scratch = stack.enter_context(published(out, "compare", [TABLE, FIGURE], options.overwrite))
        rows, measure_name, scored_frames = measure(subject, samples)
        height, width = subject.size
        rows.attrs["advice"] = advice(rows, options.least_agreement)
        rows.attrs["caption"] = " ".join(
            [
                f"Agreement is {measure_name}, against the first row, on {scored_frames:,} of the video's",
                f"{samples.total:,} frames at {width}x{height} px. Speeds leave the decoding out, and are those of",
                f"{subject.setting}. Best: no faster method agrees as well.",
                *subject.notes,
                CAVEAT,
            ]
        )
        if options.out is not None:
            write_text(scratch / TABLE, csv_text([list(rows), *rows.to_numpy().tolist()]))
            agreement_plot(rows, scratch / FIGURE)
    return rows


def _checkpoint(path: Path, options: Options) -> Subject:
    if any(value is not None for value in (options.part, options.width, options.height)):
        raise UserError("part, width and height are for a model of your own; a checkpoint has its own size")
    stored = Checkpoint.read(path.expanduser(), options.trust)
    engine = replace(options, precision=options.precision or "auto").make_engine("auto")
    shared = {"checkpoint": path, "source": options.source, "conf": options.conf, "engine": options.engine}
    shared |= {"precision": options.precision, "trust": "true" if options.trust else None}
    shared["device"] = None if options.device == "auto" else options.device
    arguments = [f"{name}={value}" for name, value in shared.items() if value is not None]
    return CheckpointSubject(stored, engine, options.conf, arguments)


def _model(model: UsersModel, samples: Samples, options: Options) -> Subject:
    if not isinstance(model.network, nn.Module):
        raise UserError(f"the model must be an nn.Module or a file's path, not a {type(model.network).__name__}")
    video_width, video_height = samples.first.size
    scale = options.width / video_width if options.width else (options.height or video_height) / video_height
    size = (options.height or round(scale * video_height), options.width or round(scale * video_width))
    threshold = MODEL_CONFIDENCE if options.conf is None else options.conf
    choice = EngineChoice(options.engine or "auto", options.precision, Path(options.outputs).expanduser() / "cache")
    return ModelSubject(
        model, in_memory(samples.first, size), threshold, choose_device(options.device), choice, options.part
    )
