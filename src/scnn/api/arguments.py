"""A command's arguments, as they are typed in a shell or passed in Python."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from omegaconf import MISSING

from scnn.engine.engine import Engine
from scnn.errors import UserError
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.compose import allow_imports
from scnn.experiment.config.schema import typed
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector
from scnn.schemes.skipping import require_frame_step

Options = TypeVar("Options")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; options are key=value, see --help")


@dataclass
class Arguments:
    """A command's overrides and flags."""

    overrides: list[str]  # each as Hydra reads it, with paths quoted
    multirun: bool = False
    config_dir: Path | None = None
    hydra_flags: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, args: Sequence[Any], is_training: bool = False) -> "Arguments":
        """Parse a command's arguments. Only training takes Hydra's flags, and interpolation in its paths."""
        parser = _Parser(add_help=False, allow_abbrev=False)
        parser.add_argument("overrides", nargs="*")
        parser.add_argument("-m", "--multirun", action="store_true")
        parser.add_argument("-cd", "--config-dir", type=Path)
        if is_training:
            parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
            parser.add_argument("-p", "--package")
            parser.add_argument("-i", "--info", nargs="?", const="all")
            parser.add_argument("--resolve", action="store_true")
            parser.add_argument("--hydra-help", action="store_true")
        given = vars(parser.parse_intermixed_args(list(map(str, args))))
        overrides = [syntax.normalised(override, interpolates=is_training) for override in given.pop("overrides")]
        arguments = cls(overrides, given.pop("multirun"), given.pop("config_dir"))
        for name, value in given.items():
            if value:
                flag = f"--{name.replace('_', '-')}"
                arguments.hydra_flags.append(flag if value is True else f"{flag}={value}")
        return arguments

    def options(self, schema: type[Options], passed_on: Sequence[str] = ()) -> tuple[Options, list[str]]:
        """Return the options as a `schema`, and the remaining overrides, whose keys must start as in `passed_on`."""
        names = [option.name for option in fields(schema)]  # type: ignore[arg-type]
        values: dict[str, Any] = {}
        rest = []
        for override in self.overrides:
            key = syntax.key_of(override)
            if key.partition(".")[0] in names:
                if len(syntax.alternatives(override)) > 1:
                    raise UserError(f"{key} takes one value")
                if key == "scnn":
                    raise UserError("scnn= presets are for training; here pass scnn.m=, scnn.N= or scnn.rule=")
                section, _, name = ("scheme.name" if key == "scheme" else key).rpartition(".")
                section_values = values.setdefault(section, {}) if section else values
                section_values[name] = syntax.value_of(override)
            elif key.partition(".")[0] in passed_on:
                rest.append(override)
            else:
                raise UserError(f"unknown key {key}; this command takes {', '.join([*names, *passed_on])}")
        return typed(schema, values), rest


@dataclass
class ScnnOverrides:
    """`scnn.*` values that replace a checkpoint's. An empty string means unchanged, as m=None is per frame."""

    m: Any = ""
    N: Any = ""
    rule: str = ""

    def given(self) -> dict[str, Any]:
        """Return the values that were set, by name."""
        for name, value in (("m", self.m), ("N", self.N)):
            is_per_frame = name == "m" and value is None
            if value != "" and type(value) is not int and not is_per_frame:
                raise UserError(f"scnn.{name} must be a whole number, not {value!r}")
        return {name: value for name, value in vars(self).items() if value != ""}


@dataclass
class SchemeOverrides:
    """`scheme=` and the `scheme.*` values that replace a checkpoint's. None means unchanged."""

    name: str | None = None
    threshold: int | None = None
    margin: int | None = None


@dataclass
class EngineOptions:
    """The options of a command that runs a detector."""

    engine: str | None = None
    device: str = "auto"
    precision: str = "auto"
    outputs: str = "outputs"

    def make_engine(self, default: str) -> Engine:
        """Make the engine that was asked for, or else the default one."""
        cache = Path(self.outputs).expanduser() / "cache"
        return Engine.choose(self.engine or default, self.device, self.precision, cache)


@dataclass
class CheckpointOptions:
    """The options of a command that opens a checkpoint and writes files."""

    checkpoint: str = MISSING
    scnn: ScnnOverrides = field(default_factory=ScnnOverrides)
    scheme: SchemeOverrides = field(default_factory=SchemeOverrides)
    trust: bool = False
    overwrite: bool = False
    outputs: str = "outputs"

    def open_detector(self, config_dir: Path | None, conf: float | None = None) -> tuple[Checkpoint, Detector]:
        """Read the checkpoint, and build its detector with the overrides."""
        if self.trust:
            allow_imports(config_dir)
        stored = Checkpoint.read(Path(self.checkpoint).expanduser(), self.trust)
        return stored, self.detector_of(stored, conf)

    def detector_of(self, stored: Checkpoint, conf: float | None = None) -> Detector:
        """Build a checkpoint's detector with the `scnn.*` and `scheme.*` overrides."""
        changes = {name: value for name, value in vars(self.scheme).items() if value is not None}
        return stored.detector(conf=conf, scheme=changes.pop("name", None), **self.scnn.given(), **changes)


@dataclass
class RunningOptions(CheckpointOptions, EngineOptions):
    """The options that `evaluate` and `predict` share."""

    out: str | None = None
    detect_every: int | None = None
    conf: float | None = None

    def frame_step(self, stored: Checkpoint) -> int:
        """Return `detect_every`, which by default is the checkpoint's."""
        every = stored.run["detect_every"] if self.detect_every is None else self.detect_every
        require_frame_step(every)
        return every
