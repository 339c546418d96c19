"""Hydra's override syntax, with paths taken as they are typed."""

import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from scnn.errors import UserError, first_line

# Hydra's grammar refuses accents, brackets and equals signs unless they are quoted, and the shell has eaten the quotes.
PATH_KEYS = ("outputs", "out", "checkpoint", "source", "init", "data.root", "data.split", "backbone.weights")
SWEPT_PATH_KEYS = PATH_KEYS[4:]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def normalised(override: str) -> str:
    """
    >>> normalised("data.root=mes vidéos"), normalised("scnn.m=None")
    ("data.root='mes vidéos'", 'scnn.m=null')
    """
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"{override!r} is not key=value; see --help")
    if key_of(key) == "scnn.m":  # a W&B agent spells null as Python does
        return f"{key}={re.sub(r'None', 'null', value)}"
    if key_of(key) not in PATH_KEYS or value == "null" or value.startswith(("'", '"', "${")):
        return override
    value = os.path.expanduser(value)  # noqa: PTH111 (Path would also tidy the text)
    several = key_of(key) in SWEPT_PATH_KEYS and not Path(value).expanduser().exists()
    return f"{key}=" + ",".join(
        part if part == "null" else quoted(part) for part in (value.split(",") if several else [value])
    )


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise UserError(f"cannot read {override!r}: {first_line(error)}") from error


def alternatives(override: str) -> list[str]:
    """
    >>> alternatives("scnn.m=null,8"), alternatives("seed=range(2)")
    (['scnn.m=null', 'scnn.m=8'], ['seed=0', 'seed=1'])
    """
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return [override]
    if not first_value(override) or not parsed.is_discrete_sweep():
        raise UserError(f"{override}: a grid needs a list of values; an interval needs hydra/sweeper=optuna")
    return [f"{override.partition('=')[0]}={value}" for value in parsed.sweep_string_iterator()]


def first_value(override: str) -> str:
    """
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
    """One override for each key: the last layer's."""
    return list({key_of(override): override for layer in layers for override in layer}.values())


def grid(overrides: Sequence[str]) -> list[list[str]]:
    return [list(point) for point in product(*map(alternatives, overrides))]
