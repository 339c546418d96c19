"""Reading result.json files, and telling which of them may be compared or averaged."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypeVar

from scnn.errors import UserError, first_line
from scnn.files import digest

FORMAT = 2
MISSING = "missing"
BOX_METRIC = "the share of frames with IoU above 0.5"  # that of results which name none
REQUIRED = ("backbone", "m", "seed", "map", "categories", "fps", "hardware", "choices", "points")
SETTING_CHOICES = ("data.", "size.", "engine", "scnn_source")

Result = dict[str, Any]
Item = TypeVar("Item")


def _from_format_1(result: Result) -> Result:
    choices = dict(result["choices"])
    choices["scnn_source"] = f"format 1, version {choices.pop('results_version')}"
    return result | {"format": 2, "task": "box", "scheme": "snippet", "objective": "mean_iou", "choices": choices}


def _completed(result: Result) -> Result:
    """Fill in what release 0.2.0 did not store, and give its scores the names that they have today."""
    result = {"metric": BOX_METRIC} | result
    if "presence" in result and not result["presence"]["absent_frames"]:
        result["presence"]["false_alarms"] = None
    if "median_error" in result and "tracknet" not in result:
        result["tracknet"] = result.pop("presence")
    return result


def read_results(outputs: Path) -> tuple[list[Result], list[str]]:
    """The finished runs under a folder, and a line for each file that could not be used."""
    if not outputs.is_dir():
        raise UserError(f"outputs={outputs} is not a folder")
    results: dict[str, Result] = {}
    problems = []
    for path in sorted(outputs.rglob("result.json")):
        try:
            result = json.loads(path.read_bytes())
            if result["format"] == 1:
                result = _from_format_1(result)
            if result["format"] != FORMAT:
                raise ValueError(f"it has format {result['format']}, and this release reads {FORMAT}")
            if absent := [key for key in REQUIRED if key not in result]:
                raise ValueError(f"it has no {absent[0]}")
            result = _completed(result)
            folder = path.parents[2] if path.parent.parent.name == "measurements" else path.parent
            results.setdefault(
                digest(result), result | {"folder": folder.name, "path": str(folder)}
            )  # a copy is no repeat
        except (OSError, ValueError, KeyError, TypeError) as error:
            problems.append(f"{path}: left out, not a readable result ({first_line(error)})")
    if not results:
        raise UserError("\n".join([f"no finished runs under {outputs}", *problems]))
    return list(results.values()), problems


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def setting_of(result: Result) -> str:
    """Only runs with the same data, metric, size and machine share a table."""
    choices = {key: value for key, value in result["choices"].items() if key.startswith(SETTING_CHOICES)}
    return digest([choices, result["metric"], result["hardware"], result["precision"]])


def method_of(result: Result) -> str:
    """Only runs that differ in nothing but the seed share a cell."""
    return digest(result["choices"])


def differences(results: Sequence[Result], among: Callable[[str], bool] = lambda key: True) -> list[str]:
    """For each result, the choices in which it departs from the commonest ones."""
    described = []
    for result in results:
        own = []
        for key, value in result["choices"].items():
            values = [other["choices"][key] for other in results if key in other["choices"]]
            if among(key) and value != max(values, key=values.count):
                own.append(f"{key}={json.dumps(value, ensure_ascii=False).strip(chr(34))}")
        described.append(" ".join(own))
    return described


def m_label(m: int | None) -> str:
    return "per-frame" if m is None else f"m={m}"


def method_label(result: Result) -> str:
    """
    >>> method_label({"scheme": "follow", "m": 3}), method_label({"scheme": "stack", "m": None})
    ('follow m=3', 'stack')
    """
    if result["scheme"] == "snippet":
        return m_label(result["m"])
    return result["scheme"] + f" {m_label(result['m'])}" * (result["m"] is not None)


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    """
    >>> mean_and_spread([]), mean_and_spread([61.0]), mean_and_spread([60.0, 62.0])
    ('missing', '61.0', '61.0 ± 1.4')
    """
    if not values:
        return MISSING
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")
