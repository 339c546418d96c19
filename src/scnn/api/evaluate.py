"""Testing a checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scnn.api.arguments import Arguments, RunningOptions
from scnn.api.load import ensure_calibrated
from scnn.data.dataset import Dataset, describe
from scnn.data.inheritance import frames_seen_by
from scnn.data.progress import console
from scnn.data.splits import count_frames
from scnn.errors import UserError, require_choice, require_range
from scnn.evaluation.scoring import Scorer
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.compose import Composer
from scnn.files import content_digest, digest, write_json
from scnn.model.checkpoint import Checkpoint
from scnn.publishing import published
from scnn.report.figures import score_plots
from scnn.report.grouping import method_label
from scnn.report.summary import describe_data, shortening
from scnn.targets import Description


@dataclass
class Options(RunningOptions):
    """The options of `scnn evaluate`."""

    part: str = "test"
    noise: float = 0.0
    json: bool = False

    def __post_init__(self) -> None:
        require_choice("part", self.part, ("train", "val", "test", "all"))
        require_range("noise", self.noise, 0, 255)


class Evaluation(NamedTuple):
    """The contents of evaluation.json, with what the command says beside them."""

    result: dict[str, Any]
    title: str
    notes: list[str]


def evaluate(checkpoint: str | os.PathLike[str], *args: Any) -> dict[str, Any]:
    """Test a checkpoint, as `scnn evaluate` does with the same arguments. Return evaluation.json as a dict."""
    arguments = Arguments.parse([f"checkpoint={checkpoint}", *args])
    return run_evaluation(*arguments.options(Options, ["data"]), arguments.config_dir).result


def _data_description(stored: Checkpoint, overrides: list[str], config_dir: Path | None) -> Description:
    if "data" in map(syntax.key_of, overrides):
        return Composer.of(config_dir).job(overrides).data
    if "lineage" not in stored.run and stored.run["data"]["root"] is None:
        raise UserError(
            "its data was the demo of release 0.1.0, whose clips are no longer made; choose some with data="
        )
    changes = {syntax.key_of(override).removeprefix("data."): syntax.value_of(override) for override in overrides}
    return stored.run["data"] | changes


def run_evaluation(options: Options, data_overrides: list[str], config_dir: Path | None) -> Evaluation:
    """Score the checkpoint, and write evaluation.json with the plots."""
    stored, detector = options.open_detector(config_dir, options.conf)
    engine, every, spec = options.make_engine(stored.run["engine"]), options.frame_step(stored), detector.spec
    ensure_calibrated(detector, stored, engine)
    dataset = Dataset(_data_description(stored, data_overrides, config_dir), engine.cache).for_task(spec.task)
    dataset = dataset.without_leaks_from(frames_seen_by(stored.run, dataset.description, engine.cache))
    dataset.require(options.part)
    segments = dataset.segments(options.part)
    for note in dataset.notes:
        console.print(f"Note: {note}")
    if options.part == "all" and (seen := sum(map(len, dataset.clips)) - count_frames(segments)):
        console.print(f"Note: {seen} frames are left out, since the checkpoint saw them in training or validation")

    scorer = Scorer.of(dataset, detector, engine).fitted_to(segments, every, options.noise)
    settings = {
        "checkpoint": str(stored.path),
        "scheme": type(detector.scheme).__name__.lower(),
        **scorer.describe(),
        "conf": options.conf,
        "noise": options.noise,
        "engine": engine.name_for(detector),
        "precision": engine.precision,
        **describe(dataset.description),
        "part": options.part,
    }
    if options.part == "all":
        settings["split"] = "every frame"
    (predictions, scores), evaluator = scorer.run(segments), detector.task.evaluator
    result = settings | scores.as_result(evaluator.metric) | {"blind": scorer.baselines(segments)}

    name = digest([settings, dataset.fingerprint, content_digest(stored.path)])[:10]
    out = Path(options.out).expanduser() if options.out else engine.cache.parent / "evaluations" / name
    title = (
        f"{stored.run['backbone']} {method_label(result)} at {spec.width}x{spec.height} px on {describe_data(result)}"
    )
    with published(out, "evaluate", overwrite=options.overwrite) as scratch:
        for file, content in ({"evaluation.json": result} | evaluator.files(predictions)).items():
            write_json(scratch / file, content)
        score_plots(result, title, scratch)
    asked = {"scnn.N": detector.scheme.describe()["N"], "detect_every": every}
    return Evaluation(result, f"{title} ({options.part})", [*shortening(asked, result), f"written to {out}"])
