"""The config keys along which some runs were swept, found from their results alone."""

from collections.abc import Callable, Mapping, Sequence

from scnn.files import digest
from scnn.report.grouping import grouped, value_text
from scnn.report.results import Result

# One value of these brings many other keys with it, so they are asked first whether they explain a difference.
LEADING_KEYS: tuple[str, ...] = ("variant", "backbone", "scheme", "head", "recipe", "size", "size.channels")
LEADING_KEYS += ("scnn.rule", "scnn.N", "scnn.m")


def _config_of(result: Result) -> dict[str, object]:
    """A key that cannot change a run, such as the per-frame network's `scnn.N`, is not among its values."""
    return {key: result[key] for key in ("variant", "scheme", "head", "recipe", "size", "precision")} | result[
        "choices"
    ]


def values_of(result: Result, keys: Sequence[str]) -> dict[str, object]:
    """Return a run's values of those of the keys that it has."""
    config = _config_of(result)
    return {key: config[key] for key in keys if key in config}


def swept_axes(results: Sequence[Result], among: Callable[[str], bool] = lambda key: True) -> list[str]:
    """List few keys that tell the runs apart. A key whose value follows from the earlier ones is left out."""
    configs, axes = list(map(_config_of, results)), list[str]()
    keys = dict.fromkeys([*LEADING_KEYS, *(key for config in configs for key in config)])
    alike = [configs]  # in the axes so far
    for key in filter(among, keys):
        if any(len({digest(config[key]) for config in group if key in config}) > 1 for group in alike):
            axes.append(key)
            alike = grouped(configs, lambda config: digest([config.get(axis) for axis in axes]))
    return axes


def describe_values(values: Mapping[str, object]) -> str:
    """Write values as overrides.

    >>> describe_values({"scnn.N": 8, "loss.iou": 0})
    'scnn.N=8 loss.iou=0'
    """
    return " ".join(f"{key}={value_text(value)}" for key, value in values.items())


def sort_key(value: object) -> tuple[int, float, str]:
    """Order the values of one key: null first, then numbers by their size, then text."""
    if isinstance(value, int | float):
        return 1, value, ""
    return (0 if value is None else 2), 0, value_text(value)
