"""A trained run's result.json. Another engine, scoring or machine measures the same checkpoint again."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from scnn.data.cache import FrameCache
from scnn.data.dataset import describe
from scnn.engine import hardware
from scnn.engine.runner import Engine, Runner
from scnn.experiment.run import Run
from scnn.experiment.schema import flatten
from scnn.files import digest, read_json, write_json
from scnn.measuring.scoring import Scorer
from scnn.measuring.timing import against_twin
from scnn.model.checkpoint import Checkpoint
from scnn.provenance import own_code
from scnn.report.results import FORMAT, Result

MEASURING_CODE = ("engine/**/*.py", "engine/kernels/*.h", "measuring/*.py", "experiment/result.py")


def described(run: Run) -> Result:
    config, names = run.config, run.job.names
    before = run.start.run["spent"] if run.start else {"frames": 0, "seconds": 0.0}
    return {
        "format": FORMAT,
        **{group: names[group] for group in ("backbone", "task", "scheme", "head", "size", "recipe")},
        **describe(run.dataset.description),
        "data_root": config.data.get("root"),
        "seed": config.seed,
        "pixels": f"{config.size.width}x{config.size.height}",
        "channels": config.size.channels,
        "variant": config.sweep.variant,
        "init": config.init,
        "init_frames": before["frames"],
        "init_seconds": before["seconds"],
    }


class Measurement:
    """The latest is the run's result.json. Those of other settings wait under `measurements`."""

    def __init__(self, run: Run, device: torch.device) -> None:
        config = run.config
        precision = "float32" if str(config.trainer["precision"]).startswith(("32", "64")) else "auto"
        self.run, self.engine = (
            run,
            Engine(config.engine, device, hardware.choose_dtype(device, precision), config.cache),
        )
        self.choices = {"engine": self.engine.name, **flatten({"scoring": vars(config.scoring)})}
        self.machine = {"precision": self.engine.precision, "hardware": hardware.describe(device)}
        self.name = digest([self.choices, self.machine])
        # Accuracy does not depend on the count of threads, which differs while jobs share a device.
        self.scoring = digest([self.choices, self.engine.precision, device.type, own_code(*MEASURING_CODE)])
        self.latest, self.untimed = run.folder / "result.json", run.folder / f"untimed-{self.scoring}.json"

    def _shelf(self, name: str) -> Path:
        return self.run.folder / "measurements" / name / "result.json"

    def stored(self) -> Result:
        for result in map(read_json, (self.latest, self._shelf(self.name))):
            if result.get("measurement") == [self.name, self.scoring]:
                return result
        return read_json(self.untimed)

    def store(self, result: Result) -> None:
        if "fps" not in result:
            write_json(self.untimed, result)
        elif (before := read_json(self.latest)) != result:
            if (name := before.get("measurement", [self.name])[0]) != self.name:
                write_json(self._shelf(name), before)
            write_json(self.latest, result)
            for path in (self.untimed, self._shelf(self.name)):
                path.unlink(missing_ok=True)

    @cached_property
    def best(self) -> Checkpoint:
        return Checkpoint.read(self.run.best)

    @cached_property
    def scorers(self) -> dict[int, Scorer]:
        """By `detect_every`, the run's own first."""
        run = self.run
        cache = FrameCache(run.dataset.clips, run.spec.height, run.spec.width, run.config.cache)
        runner, steps = (
            Runner(self.best.detector(trust=True), self.engine),
            [run.config.detect_every, *run.config.scoring.every],
        )
        return {
            every: Scorer(run.dataset, cache, runner, every).fitted_to(run.dataset.split["test"]) for every in steps
        }

    @property
    def scorer(self) -> Scorer:
        return self.scorers[self.run.config.detect_every]

    def accuracy(self) -> Result:
        """The best checkpoint's scores, by the path that `scnn evaluate` takes."""
        run, scorer, parts = self.run, self.scorer, self.run.dataset.split
        task, noise = scorer.runner.detector.task, run.config.scoring.noise
        result: Result = (
            described(run) | scorer.computation | {"choices": run.choices | self.choices} | read_json(run.trained)
        )
        result |= scorer.score(parts["test"]) | {"blind": scorer.blind(parts["test"]), "points": []}
        result |= {"validation": self.best.run["validation"], "objective": task.objective}
        trials = {"val": ("val", 0.0), "test": ("test", 0.0)} | ({"noisy": ("test", noise)} if noise else {})
        for own in {self.scorers[every].every: self.scorers[every] for every in run.config.scoring.every}.values():
            point: dict[str, Any] = {"every": own.every, "N": own.computation["N"], "m": own.computation["m"]}
            for name, (part, level) in trials.items():
                scores = replace(own, noise=level).score(parts[part])
                point[name] = {key: scores[key] for key in (*task.headline, "clips")}
            result["points"].append(point)
        return result

    def timed(self, result: Result) -> Result:
        settings = {own.every: (own.runner.detector, own.every) for own in self.scorers.values()}
        footage = self.scorer.footage(self.run.dataset.split["test"])
        speeds = dict(zip(settings, against_twin(list(settings.values()), self.engine, footage).speeds(), strict=True))
        result = result | speeds[self.scorer.every] | self.machine
        result |= {
            "engine": self.engine.name_for(self.scorer.runner.detector),
            "measurement": [self.name, self.scoring],
        }
        return result | {"points": [point | speeds[point["every"]] for point in result["points"]]}
