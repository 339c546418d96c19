"""Which results may be compared or averaged, and what to call them."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean, stdev
from typing import TypeVar

from scnn.files import digest
from scnn.report.results import Result
from scnn.report.table import MISSING, Measured, number

PAPER_SCHEME = "snippet"  # the default, which labels do not name

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group items that have the same key, in the order in which they first occur."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _choices_under(result: Result, *prefixes: str) -> dict[str, object]:
    return {key: value for key, value in result["choices"].items() if key.startswith(prefixes)}


def footing_of(result: Result) -> str:
    """Return what runs must share to be compared at all: their data, metric, machine and scnn's source."""
    names = [sorted(result["clips"]), sorted(result["categories"])]  # a renamed copy of the data has other ones
    return digest([_choices_under(result, "data.", "scnn_source"), names, result["metric"], result["hardware"]])


def setting_of(result: Result) -> str:
    """Return what the runs of one Table 1 share besides: their size, engine and precision."""
    return digest([_choices_under(result, "size.", "engine"), result["precision"]])


def method_of(result: Result) -> str:
    """Return what the runs of one cell share, which is everything but the seed."""
    return digest([result["choices"], result["precision"]])


def value_text(value: object) -> str:
    """Write a config value as it is typed."""
    return json.dumps(value, ensure_ascii=False).strip('"')


def differences(results: Sequence[Result], among: Callable[[str], bool] = lambda key: True) -> list[str]:
    """Describe, for each result, the choices in which it departs from the commonest ones."""
    described = []
    for result in results:
        departures = []
        for key, value in result["choices"].items():
            values = [other["choices"][key] for other in results if key in other["choices"]]
            if among(key) and value != max(values, key=values.count):
                departures.append(f"{key}={value_text(value)}")
        described.append(" ".join(departures))
    return described


def m_label(m: int | None) -> str:
    """Name a column of the paper's tables."""
    return "per-frame" if m is None else f"m={m}"


def method_label(result: Result) -> str:
    """Name a run by its scheme and m.

    >>> method_label({"scheme": "follow", "m": 3}), method_label({"scheme": "stack", "m": None})
    ('follow m=3', 'stack')
    """
    scheme, m = result["scheme"], result["m"]
    if scheme == PAPER_SCHEME:
        return m_label(m)
    return scheme if m is None else f"{scheme} m={m}"


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    """Write the mean of some values, with their standard deviation if there are several.

    >>> mean_and_spread([]), mean_and_spread([61.0]), mean_and_spread([60.0, 62.0])
    ('missing', '61.0', '61.0 ± 1.4')
    """
    if not values:
        return MISSING
    mean = number(fmean(values), digits)
    if len(values) == 1:
        return mean
    return Measured(f"{mean} ± {stdev(values):.{digits}f}", fmean(values), deviation=stdev(values))
