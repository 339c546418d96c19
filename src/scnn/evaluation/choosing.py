"""Choosing, on validation, the values that a scheme leaves open."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from scnn.data.dataset import Dataset
from scnn.engine.engine import Engine
from scnn.evaluation.scoring import Scorer
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec
from scnn.schemes.base import Search


class Trial(NamedTuple):
    """Some arguments of a scheme, and what they gave on validation."""

    arguments: dict[str, Any]
    scores: dict[str, float]  # those that validation logs, and the count of frames
    loss: float  # in points against the per-frame network: the larger of the headline's and the objective's
    ceiling: float


def try_arguments(search: Search, detector: Detector, dataset: Dataset, engine: Engine, every: int) -> Iterator[Trial]:
    """Go up each ladder of arguments until one loses too much. A later one that passed would do so by chance."""
    evaluator, segments = detector.task.evaluator, dataset.split["val"]

    def validate(spec: DetectorSpec) -> tuple[dict[str, float], float]:
        scorer = Scorer.of(dataset, detector.variant(spec), engine).fitted_to(segments, every)
        scores = scorer.run(segments)[1]
        return evaluator.logged_scores(scores) | {"frames": scores.frames}, scores.details.get("ceiling", 1.0)

    per_frame, _ = validate(detector.spec.baseline)
    for ladder in search.ladders:
        for arguments in ladder:
            scores, ceiling = validate(detector.spec.changed(**arguments))
            loss = max(per_frame[key] - scores[key] for key in (evaluator.metric.key, evaluator.objective_key))
            yield Trial(arguments, scores, loss, ceiling)
            if loss > search.tolerance:
                break


def cheapest(trials: list[Trial], tolerance: float) -> Trial:
    """Return the trial with the least work among those within the tolerance, or else the one that lost least."""
    if passed := [trial for trial in trials if trial.loss <= tolerance]:
        return max(passed, key=lambda trial: trial.ceiling)
    return min(trials, key=lambda trial: trial.loss)
