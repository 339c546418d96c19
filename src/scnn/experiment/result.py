"""A trained run's result.json. Another engine, scoring or machine measures the same checkpoint again."""

from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path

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
        "pixels": f"{run.spec.width}x{run.spec.height}",
        "target_pixels": (run.dataset.visible_targets("train")[:, 2:4].prod(1).median().item() * prod(run.size)) ** 0.5,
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
        exact = config.precision == "auto" and str(config.trainer["precision"]).startswith(("32", "64"))
        self.run, self.engine = (
            run,
            Engine(config.engine, device, "float32" if exact else config.precision, config.cache),
        )
        self.choices = {"engine": self.engine.name, **flatten({"scoring": vars(config.scoring)})}
        self.machine = {"precision": self.engine.precision, "hardware": hardware.describe(device)}
        self.name = digest([self.choices, self.machine])
        # Accuracy does not depend on the count of threads, which differs while jobs share a device.
        self.scoring = digest([self.choices, self.engine.precision, device.type, own_code(*MEASURING_CODE)])
        self.scored: dict[tuple[int, str, float], Result] = {}  # by detect_every, part and noise
        self.latest, self.untimed = run.folder / "result.json", run.folder / f"untimed-{self.scoring}.json"

    def _shelf(self, name: str) -> Path:
        return self.run.folder / "measurements" / name / "result.json"

    def stored(self, any_machine: bool) -> Result:
        for result in map(read_json, (self.latest, self._shelf(self.name))):
            name, scoring = result.get("measurement", [None, None])
            if scoring == self.scoring and name == self.name:
                return result
            if scoring == self.scoring and any_machine:  # it is timed, or found timed, once it has its device alone
                return {key: value for key, value in result.items() if key != "fps"}
        return read_json(self.untimed)

    def store(self, result: Result) -> None:
        if "fps" not in result:
            if "measurement" not in result:
                write_json(self.untimed, result)
        elif (before := read_json(self.latest)) != result:
            if (name := before.get("measurement", [self.name])[0]) != self.name:
                write_json(self._shelf(name), before)
            write_json(self.latest, result)
            for path in (self.untimed, self._shelf(self.name)):
                path.unlink(missing_ok=True)

    @cached_property
    def best(self) -> Checkpoint:
        return self.run.read_best()

    @property
    def skipping(self) -> list[int]:
        """The per-frame network is the SCNNs' rival in tables. A frontier has points of its own."""
        config = self.run.config
        return (
            config.scoring.skipping
            if self.run.scheme.is_per_frame and config.detect_every == 1 and not config.scoring.every
            else []
        )

    @cached_property
    def scorers(self) -> dict[int, Scorer]:
        """By `detect_every`, the run's own first."""
        run = self.run
        cache = FrameCache(run.dataset.clips, run.spec.height, run.spec.width, run.config.cache)
        runner, steps = (
            Runner(self.best.detector(), self.engine),
            [run.config.detect_every, *run.config.scoring.every, *self.skipping],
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
        result |= (tested := scorer.score(parts["test"])) | {"blind": scorer.blind(parts["test"])}
        self.scored[scorer.every, "test", 0.0] = tested
        result |= {"validation": self.best.run["validation"], "objective": task.objective}
        trials = {"val": ("val", 0.0), "test": ("test", 0.0)} | ({"noisy": ("test", noise)} if noise else {})
        points = self._points(run.config.scoring.every, trials)
        return result | {"points": points, "skipping": self._points(self.skipping, {"test": trials["test"]})}

    def _points(self, steps: list[int], trials: dict[str, tuple[str, float]]) -> list[Result]:
        points = []
        for own in {self.scorers[every].every: self.scorers[every] for every in steps}.values():
            points.append({"every": own.every, "N": own.computation["N"], "m": own.computation["m"]})
            for name, (part, level) in trials.items():
                scores = self.scored.get((own.every, part, level))
                scores = scores or replace(own, noise=level).score(self.run.dataset.split[part])
                points[-1][name] = {key: scores[key] for key in (*own.runner.detector.task.headline, "clips")}
        return points

    def timed(self, result: Result) -> Result:
        settings = {own.every: (own.runner.detector, own.every) for own in self.scorers.values()}
        footage = self.scorer.footage(self.run.dataset.split["test"])
        speeds = dict(zip(settings, against_twin(list(settings.values()), self.engine, footage).speeds(), strict=True))
        result = result | speeds[self.scorer.every] | self.machine
        result |= {
            "engine": self.engine.name_for(self.scorer.runner.detector),
            "measurement": [self.name, self.scoring],
        }
        return result | {
            key: [point | speeds[point["every"]] for point in result[key]] for key in ("points", "skipping")
        }
