"""Hydra's override syntax, with paths taken as they are typed."""

import math
import os
import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from scnn.errors import UserError, first_line

# Hydra's grammar refuses accents, brackets and equals signs unless they are quoted, and the shell has eaten the quotes.
SWEPT_PATH_KEYS = ("init", "data.root", "data.split", "backbone.weights")
PATH_KEYS = ("outputs", "out", "checkpoint", "model", "source", "labels_out", *SWEPT_PATH_KEYS)
MOST_JOBS = 2000


def key_of(override: str) -> str:
    """Return an override's key, without its `+` or `~`."""
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    """Quote text as one value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Escape text, so that OmegaConf finds nothing to expand in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def path_override(key: str, path: str | os.PathLike[str]) -> str:
    """Write the override that sets a key to a path, whatever characters that has."""
    return f"{key}={quoted(escaped(os.fspath(path)))}"


def normalised(override: str, interpolates: bool = True) -> str:
    """Put an override in the form that Hydra reads. A path is text, unless it starts with `${` and `interpolates`.

    >>> normalised("data.root=mes vidéos"), normalised("scnn.m=None"), value_of(normalised("out=o${x"))
    ("data.root='mes vidéos'", 'scnn.m=null', 'o${x')
    """
    key, equals, value = override.partition("=")
    if "://" in key:  # an = in its password or query must not make a key of what stands before
        raise UserError(f"{override} is not key=value; an address follows source=, without a space")
    if not equals and not key.startswith("~"):
        raise UserError(f"{override!r} is not key=value; see --help")
    if key_of(key) == "scnn.m":  # a W&B agent spells null as Python does
        return f"{key}={re.sub(r'None', 'null', value)}"
    if key_of(key) not in PATH_KEYS or value == "null" or (interpolates and value.lstrip("'\"").startswith("${")):
        return override
    if value.startswith(("'", '"')) and value.endswith(value[0]):
        parsed = parse(override)
        paths: list[Any] = list(parsed.sweep_iterator()) if parsed.is_sweep_override() else [parsed.value()]
    else:
        several = key_of(key) in SWEPT_PATH_KEYS and not os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
        paths = list(value.split(",")) if several else [value]
    texts = (os.path.expanduser(str(getattr(path, "text", path))) for path in paths)  # noqa: PTH111
    return f"{key}=" + ",".join(text if text == "null" else quoted(escaped(text)) for text in texts)


def value_of(override: str) -> Any:
    """Return the value of a normalised override."""
    value = parse(override).value()
    return OmegaConf.create([value])[0] if key_of(override) in PATH_KEYS else value


def require_few(overrides: Sequence[str]) -> None:
    """Refuse too many jobs. They are counted without listing them, since a range may hold billions."""
    count = 1.0
    for parsed in map(parse, overrides):
        values: Any = parsed.value()
        if parsed.is_range_sweep():
            count *= abs((values.stop - values.start) / values.step) if values.step else math.inf
        elif parsed.is_choice_sweep():
            count *= len(getattr(values, "list", [None]))
    if count > MOST_JOBS:
        raise UserError(f"these overrides ask for {count:,.0f} jobs, and the limit is {MOST_JOBS:,}")


@cache
def parse(override: str) -> Override:
    """Parse one override by Hydra's grammar."""
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise UserError(f"cannot read {override!r}: {first_line(error)}") from error


def alternatives(override: str) -> list[str]:
    """List an override for each value that it sweeps over.

    >>> alternatives("scnn.m=null,8"), alternatives("seed=range(2)")
    (['scnn.m=null', 'scnn.m=8'], ['seed=0', 'seed=1'])
    """
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return [override]
    require_few([override])
    if not first_value(override) or not parsed.is_discrete_sweep():
        raise UserError(f"{override}: a grid needs a list of values; an interval needs hydra/sweeper=optuna")
    return [f"{override.partition('=')[0]}={value}" for value in parsed.sweep_string_iterator()]


def first_value(override: str) -> str:
    """Reduce a sweep to its first value.

    >>> first_value("scnn.m=4,8"), first_value("recipe.lr=interval(0.1,1)")
    ('scnn.m=4', 'recipe.lr=0.1')
    """
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return override
    if str(parsed.value_type).endswith("GLOB_CHOICE_SWEEP"):
        raise UserError(f"{override}: list the values, as in seed=0,1,2 or seed=range(3)")
    value = parsed.value().start if parsed.is_interval_sweep() else next(parsed.sweep_string_iterator(), None)  # type: ignore[union-attr]
    if value is None:
        raise UserError(f"{override} has no values")
    return f"{override.partition('=')[0]}={value}"


def merged(*layers: Sequence[str]) -> list[str]:
    """Keep one override for each key: the last layer's."""
    return list({key_of(override): override for layer in layers for override in layer}.values())


def grid(overrides: Sequence[str]) -> list[list[str]]:
    """List every combination of the swept values."""
    require_few(overrides)
    return [list(point) for point in product(*map(alternatives, overrides))]


def swept_keys(overrides: Sequence[str]) -> list[str]:
    """List the keys that take several values."""
    return [key_of(override) for override in overrides if parse(override).is_sweep_override()]
