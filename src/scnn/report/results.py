"""Reading result.json files of every released format, as dicts or as one DataFrame."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

from scnn.errors import UserError, first_line
from scnn.files import digest

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
BOX_METRIC = "the share of frames with IoU above 0.5"
REQUIRED = ("backbone", "m", "seed", "categories", "fps", "hardware", "choices", "points")
FIRST_COLUMNS = (
    "folder backbone task scheme input m N rule norm head detect_every variant seed data synthetic size recipe "
    "hardware engine map map_fitted hit_rate mean_iou frames fps speedup speedup_single_frame ceiling "
    "train_frames train_seconds"
)

Result = dict[str, Any]


def _from_format_1(result: Result) -> Result:
    choices = dict(result["choices"])
    choices["scnn_source"] = f"format 1, version {choices.pop('results_version')}"
    return result | {"format": 2, "task": "box", "scheme": "snippet", "objective": "mean_iou", "choices": choices}


def _completed(result: Result) -> Result:
    """Fill in what earlier releases did not store, and give their scores the names that they have today."""
    others = [key for key in ("ap", "hit_rate", "mean_iou", "map_fitted", "median_error") if key in result]
    result = {"metric": BOX_METRIC, "metric_key": "map", "metric_name": "mAP", "other_scores": others} | result
    if "presence" in result and not result["presence"]["absent_frames"]:
        result["presence"]["false_alarms"] = None
    if "median_error" in result and "tracknet" not in result and "presence" in result:
        result["tracknet"] = result.pop("presence")
    points = [*result["points"], *result.get("skipping", [])]
    for scores in [result, *(point[split] for point in points for split in ("val", "test", "noisy") if split in point)]:
        scores.setdefault("motion", {})
        for clip in scores["clips"].values():
            if "score" not in clip:
                clip["score"] = 100 * clip["hits"] / clip["frames"]
    return result


def _read(path: Path) -> Result:
    result = json.loads(path.read_bytes())
    if result["format"] == 1:
        result = _from_format_1(result)
    if result["format"] != FORMAT:
        raise ValueError(f"it has format {result['format']}, and this release reads {FORMAT}")
    if absent := [key for key in (*REQUIRED, result.get("metric_key", "map")) if key not in result]:
        raise ValueError(f"it has no {absent[0]}")
    return _completed(result)


def read_results(outputs: Path) -> tuple[list[Result], list[str]]:
    """Return the finished runs under a folder, and a line for each file that could not be used."""
    if not outputs.is_dir():
        raise UserError(f"outputs={outputs} is not a folder")
    results: dict[str, Result] = {}  # by content, so that a copied run is no further seed
    problems = []
    for path in sorted(outputs.rglob("result.json")):
        try:
            result = _read(path)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            problems.append(f"{path}: left out, not a readable result ({first_line(error)})")
            continue
        folder = path.parents[2] if path.parent.parent.name == "measurements" else path.parent
        results.setdefault(digest(result), result | {"folder": folder.name, "path": str(folder)})
    if not results:
        raise UserError("\n".join([f"no finished runs under {outputs}", *problems]))
    return list(results.values()), problems


def headline(result: Result) -> float:
    """Return the score of the run's own metric, such as its mAP."""
    return result[result["metric_key"]]


def as_frame(results: Sequence[Result]) -> "pd.DataFrame":
    """Make a row of each result. Nested scores get dotted names, such as `categories.bird` and `presence.f1`."""
    import pandas as pd  # here, since every job reads this module and none needs a table

    rows = []
    for result in results:
        row = dict.fromkeys(FIRST_COLUMNS.split())
        row |= {key: value for key, value in result.items() if not isinstance(value, dict | list)}
        for group in ("categories", "presence", "tracknet", "validation"):
            scores = result.get(group) or {}
            row |= {f"{group}.{key}": value for key, value in scores.items() if not isinstance(value, dict | list)}
        row |= {f"motion.{name}": scores["score"] for name, scores in result["motion"].items()}
        rows.append(row | {key: value for key, value in result["choices"].items() if key not in row})
    return pd.DataFrame(rows, dtype=object)


def load_results(outputs: str | Path = "outputs") -> "pd.DataFrame":
    """Return a row for each finished run under a folder, and a column for each config key and score.

    A value that a run lacks is missing, as `m` is in a per-frame run. A file that cannot be read gives a warning.
    """
    results, problems = read_results(Path(outputs).expanduser())
    for problem in problems:
        warn(problem, stacklevel=2)
    return as_frame(results).infer_objects()
