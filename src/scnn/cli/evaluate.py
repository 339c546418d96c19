"""Test a checkpoint on its own data or on another set, and draw the success plot.

usage: scnn evaluate checkpoint=FILE [key=value ...]

  data=, data.root=, data.split=   default: the data that it was trained on
  part=test         or val, train, or all for a set that it has never seen
  scnn.m=, scnn.N=, scnn.rule=     run the same weights another way; scnn.m=null is per frame
  detect_every=     run on every k-th frame and interpolate the boxes
  noise=0           add Gaussian noise of this many grey levels to the resized frames
  engine=           compiled or eager (default: as it was trained)
  device=auto  precision=auto
  trust=false       let the checkpoint import a backbone of your own
  json=false        print JSON only
  outputs=outputs   holds the caches; evaluation.json and success.png go to out= (default: under OUTPUTS/evaluations)

example: scnn evaluate checkpoint=best.ckpt scnn.m=4 scnn.rule=projection
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scnn.cli.arguments import Arguments, RunningOptions
from scnn.cli.opening import open_predictor
from scnn.data.spec import DataSpec
from scnn.errors import UserError
from scnn.experiment import overrides as syntax
from scnn.experiment.schema import typed
from scnn.files import content_digest, digest, write_json
from scnn.network.registry import require_choice


@dataclass
class Options(RunningOptions):
    part: str = "test"
    noise: float = 0.0
    json: bool = False


def _data(own: dict[str, object], overrides: list[str], arguments: Arguments) -> DataSpec:
    if "data" in map(syntax.key_of, overrides):
        from scnn.experiment.composing import Composer

        return Composer(arguments.config_dir).job(overrides).config.data
    return typed(DataSpec, own | {syntax.key_of(item)[5:]: syntax.parse(item).value() for item in overrides})


def main(arguments: Arguments) -> None:
    options, rest = arguments.options(Options, ["data"])
    require_choice("part", options.part, ("train", "val", "test", "all"))
    if not 0 <= options.noise <= 255:
        raise UserError(f"noise must be from 0 to 255, not {options.noise}")
    stored, predictor = open_predictor(options, arguments)
    data, spec, engine = _data(stored.run["data"], rest, arguments), predictor.detector.spec, predictor.runner.engine

    from scnn.data import splits
    from scnn.data.cache import FrameCache
    from scnn.data.dataset import Dataset, index_of
    from scnn.data.progress import console
    from scnn.detection.metrics import SUCCESS_THRESHOLDS
    from scnn.inference.evaluation import Scorer, blind_guesses
    from scnn.report.figures import success_plot
    from scnn.report.results import m_label
    from scnn.report.summary import accuracy_lines, describe_data

    dataset = Dataset(data, index_of(data, engine.cache))
    dataset.require(options.part)
    own_data = dataset.fingerprint == stored.run["data_fingerprint"]
    changed = ["these files or this split differ from training's; frames that it trained on would flatter it"]
    seen = [f"part={options.part} holds frames that this checkpoint trained on"] * (options.part in ("train", "all"))
    for note in dataset.notes + (seen if own_data else changed):
        console.print(f"Note: {note}")
    cache, segments = FrameCache(dataset.clips, spec.height, spec.width, engine.cache), dataset.segments(options.part)
    scorer = Scorer(dataset, cache, predictor.detect_every, stored.run["loss_degree"], noise=options.noise)
    settings = {
        "checkpoint": str(stored.path),
        "m": spec.m,
        "N": spec.N,
        "rule": None if spec.m is None else spec.rule,
        "detect_every": predictor.detect_every,
        "noise": options.noise,
        "engine": engine.name_for(predictor.detector),
        "precision": engine.precision,
        "data": data.name,
        "data_root": data.root,
        "synthetic": data.synthetic,
        "split": "every frame" if options.part == "all" else splits.label(data.split),
        "part": options.part,
    }
    result: dict[str, Any] = (
        settings | scorer.score(predictor.runner, segments) | {"blind": blind_guesses(dataset, segments)}
    )
    name = digest([settings, dataset.fingerprint, content_digest(stored.path)])[:10]
    out = Path(options.out).expanduser() if options.out else engine.cache.parent / "evaluations" / name
    title = f"{stored.run['backbone']} {m_label(spec.m)} at {spec.width}x{spec.height} px on {describe_data(result)}"
    write_json(out / "evaluation.json", result)
    success_plot(SUCCESS_THRESHOLDS, result["success"], title, out / "success.png")
    words = "\n  ".join([f"{title} ({options.part})", *accuracy_lines(result), f"written to {out}"])
    print(json.dumps(result, indent=1) if options.json else words)
