"""Test a checkpoint on its own data or on another set, and draw the success and precision-recall plots.

usage: scnn evaluate checkpoint=FILE [key=value ...]

  data=, data.root=, data.split=   default: the data that it was trained on
  part=test         or val, train, or all: every frame that it met neither in training nor in validation
  scnn.m=, scnn.N=, scnn.rule=     run the same weights another way; scnn.m=null is per frame
  detect_every=     run on every k-th frame and interpolate the boxes
  conf=             the least confidence of a visible target (default: the checkpoint's, chosen on validation)
  noise=0           add Gaussian noise of this many grey levels to the resized frames
  engine=           compiled or eager (default: as it was trained)
  precision=auto    or float32, bfloat16, int8
  device=auto
  trust=false       let the checkpoint import parts of your own
  json=false        print JSON only
  outputs=outputs   holds the caches; evaluation.json and the plots go to out= (default: under OUTPUTS/evaluations)
  overwrite=false   replace files in out= that scnn did not write, or that were edited since

example: scnn evaluate checkpoint=best.ckpt scnn.m=4 scnn.rule=projection
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scnn.cli.arguments import Arguments, RunningOptions
from scnn.cli.opening import open_predictor
from scnn.errors import UserError, require_choice, require_range
from scnn.experiment import overrides as syntax
from scnn.experiment.composing import Composer
from scnn.files import content_digest, digest, write_json
from scnn.publishing import published
from scnn.targets import Description


@dataclass
class Options(RunningOptions):
    part: str = "test"
    noise: float = 0.0
    json: bool = False


def _data(own: Description, overrides: list[str], arguments: Arguments) -> Description:
    if "data" in map(syntax.key_of, overrides):
        job = Composer.of(arguments.config_dir).job(overrides)
        return job.config.data | {"name": job.names["data"]}
    return own | {syntax.key_of(item)[5:]: syntax.value_of(item) for item in overrides}


def main(arguments: Arguments) -> None:
    options, rest = arguments.options(Options, ["data"])
    require_choice("part", options.part, ("train", "val", "test", "all"))
    require_range("noise", options.noise, 0, 255)
    stored, predictor = open_predictor(options, arguments)
    spec, engine = predictor.detector.spec, predictor.runner.engine

    from scnn.data.cache import FrameCache
    from scnn.data.dataset import Dataset, describe
    from scnn.data.inheritance import inherited
    from scnn.data.progress import console
    from scnn.measuring.scoring import Scorer
    from scnn.report.figures import score_plots
    from scnn.report.results import method_label
    from scnn.report.summary import accuracy_lines, describe_data, shortening

    if "lineage" not in stored.run and stored.run["data"]["root"] is None and "data" not in map(syntax.key_of, rest):
        raise UserError(
            "its data was the demo of release 0.1.0, whose clips are no longer made; choose some with data="
        )
    dataset = Dataset(_data(stored.run["data"], rest, arguments), engine.cache, predictor.detector.task.labels)
    task = predictor.detector.task
    dataset = dataset.seen_by(task).after(inherited(stored.run, dataset.description, engine.cache))
    dataset.require(options.part)
    segments = dataset.segments(options.part)
    met = sum(map(len, dataset.clips)) - sum(stop - start for _, start, stop in segments)
    left_out = [f"{met} frames are left out, since the checkpoint met them in training or validation"]
    for note in dataset.notes + left_out * (options.part == "all" and met > 0):
        console.print(f"Note: {note}")
    cache = FrameCache(dataset.clips, spec.height, spec.width, engine.cache)
    scorer = Scorer(dataset, cache, predictor.runner, predictor.detect_every, options.noise).fitted_to(segments)
    settings = {
        "checkpoint": str(stored.path),
        "scheme": type(predictor.detector.scheme).__name__.lower(),
        **scorer.computation,
        "conf": options.conf,
        "noise": options.noise,
        "engine": engine.name_for(predictor.detector),
        "precision": engine.precision,
        **describe(dataset.description),
        **({"split": "every frame"} if options.part == "all" else {}),
        "part": options.part,
    }
    result: dict[str, Any] = settings | task.score(found := scorer.found(segments)) | {"blind": scorer.blind(segments)}
    name = digest([settings, dataset.fingerprint, content_digest(stored.path)])[:10]
    out = Path(options.out).expanduser() if options.out else engine.cache.parent / "evaluations" / name
    title = (
        f"{stored.run['backbone']} {method_label(result)} at {spec.width}x{spec.height} px on {describe_data(result)}"
    )
    with published(out, "evaluate", overwrite=options.overwrite) as scratch:
        for file, content in ({"evaluation.json": result} | task.evaluation_files(found)).items():
            write_json(scratch / file, content)
        score_plots(result, title, scratch)
    asked = {"scnn.N": predictor.detector.scheme.describe()["N"], "detect_every": predictor.detect_every}
    words = "\n  ".join(
        [f"{title} ({options.part})", *accuracy_lines(result), *shortening(asked, result), f"written to {out}"]
    )
    print(json.dumps(result, indent=1) if options.json else words)
