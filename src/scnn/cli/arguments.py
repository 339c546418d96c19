"""A command's own options, from `key=value` words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from scnn.errors import UserError
from scnn.experiment import overrides as syntax
from scnn.experiment.schema import typed

Options = TypeVar("Options")


@dataclass
class Arguments:
    overrides: list[str]
    multirun: bool = False
    config_dir: Path | None = None
    hydra_flags: list[str] = field(default_factory=list)
    interpolates: bool = True  # whether a path that starts with `${` is Hydra's to expand, as it is in training

    def __post_init__(self) -> None:
        self.overrides = [syntax.normalised(override, self.interpolates) for override in self.overrides]

    def options(self, schema: type[Options], passed_on: Sequence[str] = ()) -> tuple[Options, list[str]]:
        """The schema's options, and the overrides of the training config's `passed_on` keys."""
        own = [option.name for option in fields(schema)]  # type: ignore[arg-type]
        values: dict[str, Any] = {}
        rest = []
        for override in self.overrides:
            key = syntax.key_of(override)
            if key.partition(".")[0] in own:
                if len(syntax.alternatives(override)) > 1:
                    raise UserError(f"{key} takes one value")
                if key == "scnn":
                    raise UserError("scnn= presets are for training; here pass scnn.m=, scnn.N= or scnn.rule=")
                section, _, name = key.rpartition(".")
                (values.setdefault(section, {}) if section else values)[name] = syntax.value_of(override)
            elif key.partition(".")[0] in passed_on:
                rest.append(override)
            else:
                raise UserError(f"unknown key {key}; this command takes {', '.join([*own, *passed_on])}")
        return typed(schema, values), rest


@dataclass
class Changes:
    """The empty text keeps the checkpoint's own value, since null is the per-frame network."""

    m: Any = ""
    N: Any = ""
    rule: str = ""

    def given(self) -> dict[str, Any]:
        for name, value in (("m", self.m), ("N", self.N)):
            if value != "" and type(value) is not int and (name, value) != ("m", None):
                raise UserError(f"scnn.{name} must be a whole number, not {value!r}")
        return {name: value for name, value in vars(self).items() if value != ""}


@dataclass
class CheckpointOptions:
    checkpoint: str
    scnn: Changes = field(default_factory=Changes)
    trust: bool = False
    overwrite: bool = False
    outputs: str = "outputs"


@dataclass
class RunningOptions(CheckpointOptions):
    out: str | None = None
    detect_every: int | None = None
    conf: float | None = None
    engine: str | None = None
    device: str = "auto"
    precision: str = "auto"
