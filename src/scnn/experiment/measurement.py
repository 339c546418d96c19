"""A trained run's result.json. Another engine, scoring or machine measures the same checkpoint again."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import torch

from scnn.data.dataset import describe
from scnn.engine import hardware
from scnn.engine.engine import Engine
from scnn.evaluation.contest import run_contest
from scnn.evaluation.scoring import Scorer
from scnn.experiment.config.identity import MEASURING_CODE
from scnn.experiment.config.schema import flatten
from scnn.experiment.run import Run
from scnn.files import digest, read_json, write_json
from scnn.model.checkpoint import Checkpoint
from scnn.provenance import package_code
from scnn.report.results import FORMAT, Result
from scnn.tasks import Scores


def describe_run(run: Run) -> Result:
    """Return the fields of result.json that are known before the training."""
    config, spec, start = run.config, run.spec, run.facts.init_checkpoint
    spent_before = start.run["spent"] if start else {"frames": 0, "seconds": 0.0}
    areas = run.dataset.boxes("train")[:, 2:4].prod(1)
    return {
        "format": FORMAT,
        **{group: run.names[group] for group in ("backbone", "task", "scheme", "head", "size", "recipe")},
        **describe(run.dataset.description),
        "data_root": config.data.get("root"),
        "seed": config.seed,
        "pixels": f"{spec.width}x{spec.height}",
        "target_pixels": (areas.median().item() * spec.width * spec.height) ** 0.5 if len(areas) else None,
        "channels": spec.backbone.get("channel_factor"),
        "variant": config.sweep.variant,
        "init": config.init,
        "init_frames": spent_before["frames"],
        "init_seconds": spent_before["seconds"],
    }


class Measurement:
    """Scores and times a run's best checkpoint on one device.

    The latest measurement is the run's result.json, and those of other settings wait under `measurements`.
    """

    def __init__(self, run: Run, device: torch.device) -> None:
        config = run.config
        self.run, self.engine = run, Engine(config.engine, device, config.precision, config.cache)
        self.choices = {"engine": self.engine.name, **flatten({"scoring": vars(config.scoring)})}
        self.machine = {"precision": self.engine.precision, "hardware": hardware.describe(device)}
        self.timing_id = digest([self.choices, self.machine])
        # Accuracy does not depend on the count of threads, which differs while jobs share a device.
        self.scoring_id = digest([self.choices, self.engine.precision, device.type, package_code(*MEASURING_CODE)])
        self.latest, self.untimed = run.folder / "result.json", run.folder / f"untimed-{self.scoring_id}.json"
        self.scores: dict[tuple[int, str, float], Scores] = {}  # by detect_every, split and noise

    def _shelf(self, timing_id: str) -> Path:
        return self.run.folder / "measurements" / timing_id / "result.json"

    def stored(self, any_machine: bool) -> Result:
        """Return what has been measured before: a whole result, one without its timing, or an empty one."""
        for result in map(read_json, (self.latest, self._shelf(self.timing_id))):
            timing_id, scoring_id = result.get("measurement", [None, None])
            if scoring_id == self.scoring_id and timing_id == self.timing_id:
                return result
            if scoring_id == self.scoring_id and any_machine:  # it is timed, or found timed, once it runs alone
                return {key: value for key, value in result.items() if key != "fps"}
        return read_json(self.untimed)

    def store(self, result: Result) -> None:
        """Save a result. One without its timing is kept aside, so that no report takes it for finished."""
        if "fps" not in result:
            if "measurement" not in result:
                write_json(self.untimed, result)
        elif (before := read_json(self.latest)) != result:
            if (timing_id := before.get("measurement", [self.timing_id])[0]) != self.timing_id:
                write_json(self._shelf(timing_id), before)
            write_json(self.latest, result)
            for path in (self.untimed, self._shelf(self.timing_id)):
                path.unlink(missing_ok=True)

    @cached_property
    def _best(self) -> Checkpoint:
        return self.run.read_best()

    @cached_property
    def scorer(self) -> Scorer:
        """The scorer at the run's `detect_every`."""
        return self._scorers([self.run.config.detect_every])[0]

    @cached_property
    def _dense_scorer(self) -> Scorer:
        return Scorer.of(self.run.dataset, self._best.detector(), self.engine)

    def _scorers(self, steps: list[int]) -> list[Scorer]:
        """Make a scorer for each value of `detect_every` that is left once the clips have lowered them."""
        fitted = (self._dense_scorer.fitted_to(self.run.dataset.split["test"], every) for every in steps)
        return list({scorer.every: scorer for scorer in fitted}.values())

    @cached_property
    def _further_scorers(self) -> dict[str, list[Scorer]]:
        """Those of a frontier's points, or else of the frame skipping that rivals the SCNNs in Table 1."""
        config = self.run.config
        is_rival = self._dense_scorer.detector.scheme.is_baseline and config.detect_every == 1
        skipping = config.scoring.skipping if is_rival and not config.scoring.every else []
        return {"points": self._scorers(config.scoring.every), "skipping": self._scorers(skipping)}

    def _score(self, scorer: Scorer, split: str, noise: float = 0.0) -> Scores:
        if (key := (scorer.every, split, noise)) not in self.scores:
            self.scores[key] = replace(scorer, noise=noise).run(self.run.dataset.split[split])[1]
        return self.scores[key]

    def accuracy(self) -> Result:
        """Score the best checkpoint, by the path that `scnn evaluate` takes."""
        run, scorer, evaluator = self.run, self.scorer, self.run.dataset.task.evaluator
        result = (
            describe_run(run) | scorer.describe() | scorer.detector.backbone_cost() | read_json(run.training_record)
        )
        result |= self._score(scorer, "test").as_result(evaluator.metric)
        result |= {
            "choices": run.choices | self.choices,
            "blind": scorer.baselines(run.dataset.split["test"]),
            "validation": self._best.run["validation"],
            "objective": evaluator.objective_key,
        }
        trials = {"val": ("val", 0.0), "test": ("test", 0.0)}
        if run.config.scoring.noise:
            trials["noisy"] = ("test", run.config.scoring.noise)
        result["points"] = [self._point(scorer, trials) for scorer in self._further_scorers["points"]]
        only_test = {"test": trials["test"]}
        result["skipping"] = [self._point(scorer, only_test) for scorer in self._further_scorers["skipping"]]
        return result

    def _point(self, scorer: Scorer, trials: dict[str, tuple[str, float]]) -> Result:
        evaluator, described = self.run.dataset.task.evaluator, scorer.describe()
        point = {"every": scorer.every, "N": described["N"], "m": described["m"]}
        for name, (split, noise) in trials.items():
            scores = self._score(scorer, split, noise)
            stored = scores.as_result(evaluator.metric)
            point[name] = evaluator.logged_scores(scores) | {"clips": stored["clips"], "motion": stored["motion"]}
        return point

    def _reference_fps(self, timed_fps: float) -> float:
        """Return the per-frame network's speed as the first run here timed it. `force=true` times it anew.

        A machine's speed drifts from job to job. With one reference, the runs' frames/s stand as their speed-ups do.
        """
        config = self.run.config
        name = digest([asdict(self.run.spec.baseline), self.engine.name, self.machine, package_code(*MEASURING_CODE)])
        reference = read_json(path := config.cache / "speeds" / f"{name}.json")
        if not reference or (config.force and reference["launch"] != config.sweep.launch):
            write_json(path, reference := {"fps": timed_fps, "launch": config.sweep.launch})
        return reference["fps"]

    def timed(self, result: Result) -> Result:
        """Add the speeds to a result that has its accuracy."""
        scorers = [self.scorer, *self._further_scorers["points"], *self._further_scorers["skipping"]]
        segments = self.run.dataset.split["test"]
        settings = {scorer.every: scorer.setting(segments) for scorer in scorers}
        contest = run_contest(list(settings.values()), self.engine, self.scorer.first_frames(segments))
        speeds = dict(zip(settings, contest.speeds(self._reference_fps(contest.baseline.fps)), strict=True))
        result = result | speeds[self.scorer.every] | self.machine
        result |= {
            "engine": self.engine.name_for(self.scorer.detector),
            "measurement": [self.timing_id, self.scoring_id],
        }
        for key in self._further_scorers:
            result[key] = [point | speeds[point["every"]] for point in result[key]]
        return result
