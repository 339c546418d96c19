"""A command's words, as they are typed in a shell or passed in Python."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from omegaconf import MISSING

from scnn.engine.engine import Engine
from scnn.errors import UserError, require_range
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.compose import allow_imports
from scnn.experiment.config.schema import typed
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector

Options = TypeVar("Options")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; options are key=value, see --help")


@dataclass
class Arguments:
    """A command's overrides and flags."""

    overrides: list[str]  # normalised
    multirun: bool = False
    config_dir: Path | None = None
    hydra_flags: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, words: Sequence[Any], is_training: bool = False) -> "Arguments":
        """Read a command's words. Only training has Hydra's flags, and expands a path that starts with `${`."""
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
        given = vars(parser.parse_intermixed_args(list(map(str, words))))
        overrides = [syntax.normalised(override, interpolates=is_training) for override in given.pop("overrides")]
        arguments = cls(overrides, given.pop("multirun"), given.pop("config_dir"))
        for name, value in given.items():
            if value:
                flag = f"--{name.replace('_', '-')}"
                arguments.hydra_flags.append(flag if value is True else f"{flag}={value}")
        return arguments

    def options(self, schema: type[Options], passed_on: Sequence[str] = ()) -> tuple[Options, list[str]]:
        """Return the command's options, and the overrides of those keys of the training config that it passes on."""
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
                section, _, name = key.rpartition(".")
                (values.setdefault(section, {}) if section else values)[name] = syntax.value_of(override)
            elif key.partition(".")[0] in passed_on:
                rest.append(override)
            else:
                raise UserError(f"unknown key {key}; this command takes {', '.join([*names, *passed_on])}")
        return typed(schema, values), rest


@dataclass
class Changes:
    """Other `scnn.*` values for a checkpoint. The empty text keeps its value, since null is the per-frame network."""

    m: Any = ""
    N: Any = ""
    rule: str = ""

    def given(self) -> dict[str, Any]:
        """Return those that were given."""
        for name, value in (("m", self.m), ("N", self.N)):
            if value != "" and type(value) is not int and (name, value) != ("m", None):
                raise UserError(f"scnn.{name} must be a whole number, not {value!r}")
        return {name: value for name, value in vars(self).items() if value != ""}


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
    scnn: Changes = field(default_factory=Changes)
    trust: bool = False
    overwrite: bool = False
    outputs: str = "outputs"

    def open_detector(self, config_dir: Path | None, conf: float | None = None) -> tuple[Checkpoint, Detector]:
        """Read the checkpoint, and build its detector with the changes."""
        if self.trust:
            allow_imports(config_dir)
        stored = Checkpoint.read(Path(self.checkpoint).expanduser(), self.trust)
        return stored, stored.detector(conf=conf, **self.scnn.given())


@dataclass
class RunningOptions(CheckpointOptions, EngineOptions):
    """The options that `evaluate` and `predict` share."""

    out: str | None = None
    detect_every: int | None = None
    conf: float | None = None

    def every(self, stored: Checkpoint) -> int:
        """Return `detect_every`, which by default is the checkpoint's."""
        every = stored.run["detect_every"] if self.detect_every is None else self.detect_every
        require_range("detect_every", every, 1, 4096)
        return every
