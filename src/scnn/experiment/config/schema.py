"""A run's config as typed values, checked before anything starts. conf/train.yaml has the defaults."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from scnn.engine.engine import ENGINES, PRECISIONS
from scnn.errors import UserError, first_line, require_choice, require_range
from scnn.experiment.config.overrides import escaped
from scnn.schemes.change import INPUTS
from scnn.schemes.skipping import require_frame_step

Typed = TypeVar("Typed")


@dataclass
class Scnn:
    """The `scnn.*` keys, of which a scheme gets those that it takes."""

    m: int | None
    N: int
    rule: str
    norm: str
    ica: bool
    basis: str = "ica"


@dataclass
class Recipe:
    """The `recipe.*` keys. Those with a default here may be missing from a user's recipe."""

    optimiser: Any
    lr: float
    tuning_lr: float
    momentum: float
    weight_decay: float
    schedule: Any
    warmup: float
    epochs: int | None
    tuning_epochs: int
    batch_frames: int
    batch_snippets: int
    per_frame_share: float
    pretrained: bool = False
    crop: int | None = None
    crop_snippets: bool = False
    noise: float = 0.0
    validation_frames: int | None = None
    steps: int = 2000
    gpu_steps: int = 20000
    name: str = ""


@dataclass
class Size:
    """The `size.*` keys."""

    height: int | None
    width: int | None
    channels: float
    hidden: int
    stride: int = 16
    pixels: int = 384 * 216  # to aim for, where both sides are open
    name: str = ""


@dataclass
class Scoring:
    """The `scoring.*` keys."""

    every: list[int]
    noise: float
    skipping: list[int]


@dataclass
class Wandb:
    """The `wandb.*` keys."""

    mode: str = "auto"
    project: str = "scnn"
    entity: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        require_choice("wandb.mode", self.mode, ("auto", "online", "offline", "disabled"))


@dataclass
class Sweep:
    """The `sweep.*` keys."""

    devices: list[int] | None
    jobs_per_device: int
    baseline: bool
    real_data: list[str]
    variants: dict[str, Any]
    only_for: dict[str, list[str]]  # by variant, what the footage must be for it to run
    variant: str | None  # the one that this job is
    label: str | None  # this job's values of the swept keys that its name would lack
    launch: str | None  # tells the jobs of one `force=true` command from earlier ones


@dataclass
class RunConfig:
    """All keys of a run. Those of a part are its target's to check, when the part is built."""

    backbone: dict[str, Any]
    head: dict[str, Any]
    task: dict[str, Any]
    scheme: dict[str, Any]
    loss: dict[str, Any]
    data: dict[str, Any]
    augment: dict[str, Any]
    callbacks: dict[str, Any]
    logger: dict[str, Any]
    trainer: dict[str, Any]
    scnn: dict[str, Any]
    recipe: Recipe
    size: Size
    scoring: Scoring
    sweep: Sweep
    seed: int
    outputs: str
    engine: str
    precision: str
    init: str | None
    force: bool
    detect_every: int
    input: str
    workers: Any
    wandb: Wandb = field(default_factory=Wandb)

    def __post_init__(self) -> None:
        require_choice("engine", self.engine, ENGINES)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("input", self.input, ("auto", *INPUTS))
        require_frame_step(self.detect_every)
        values = flatten(asdict(self))
        for (low, high), keys in RANGES.items():
            for key in keys.split():
                if values.get(key) is not None:
                    require_range(key, values[key], low, high)
        pixels = (self.size.height or 384) * (self.size.width or 384)
        require_range("size.height x size.width", pixels, 64, MOST_PIXELS)
        snippet_frames = self.scnn.get("N", 1) if self.scnn.get("m") else 1
        frames = max(self.recipe.batch_frames, self.recipe.batch_snippets * snippet_frames)
        require_range("a batch's frames x size.height x size.width", frames * pixels, 1, MOST_BATCH_PIXELS)
        for every in self.scoring.every + self.scoring.skipping:
            require_range("each of scoring.every and scoring.skipping", every, 1, 1000)
        if self.workers != "auto" and not (isinstance(self.workers, int) and self.workers >= 0):
            raise UserError(f"workers must be auto or a count, not {self.workers!r}")

    @property
    def cache(self) -> Path:
        """The folder of all that can be made again."""
        return Path(self.outputs).expanduser() / "cache"


@dataclass
class Job:
    """A config with the name of each group's choice."""

    config: RunConfig
    names: dict[str, str]

    @property
    def data(self) -> dict[str, Any]:
        """The description of its dataset."""
        return self.config.data | {"name": self.names["data"]}

    @property
    def parent_variant(self) -> str | None:
        """The sibling variant that `init=@NAME` starts from."""
        init = self.config.init or ""
        return init[1:] if init.startswith("@") else None


MOST_PIXELS, MOST_BATCH_PIXELS = 2048 * 2048, 2**29
RANGES = {
    (0, math.inf): "scoring.noise recipe.noise",
    (1e-12, math.inf): "recipe.lr recipe.tuning_lr",
    (0, 1): "recipe.per_frame_share",
    (0.01, 16): "size.channels",
    (8, 4096): "size.height size.width recipe.crop",
    (1, 10**9): "recipe.steps recipe.gpu_steps recipe.validation_frames size.pixels",
    (1, 4096): "size.hidden head.stride recipe.batch_snippets sweep.jobs_per_device",
    (2, 65536): "recipe.batch_frames",
    (0, 2**32 - 1): "seed",
}


def literal(value: Any) -> Any:
    """Escape resolved values, so that OmegaConf finds nothing more to expand in them."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return escaped(value) if isinstance(value, str) else value


def flatten(values: Mapping[str, Any], prefix: str = "", separator: str = ".") -> dict[str, Any]:
    """Turn nested values into one level of dotted keys.

    >>> flatten({"scnn": {"m": 8}, "seed": 0})
    {'scnn.m': 8, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, name + separator, separator) if isinstance(value, Mapping) else {name: value}
    return flat


def typed(schema: type[Typed], values: Any, prefix: str = "") -> Typed:
    """Convert plain values to a dataclass. Unknown keys are refused, which Hydra's `+` would let through."""
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), literal(values)))  # type: ignore[return-value]
    except (ConfigKeyError, ConfigAttributeError) as error:
        known = ", ".join(getattr(error.object_type, "__dataclass_fields__", ()))
        raise UserError(f"unknown key {prefix}{error.full_key}; the keys there are {known}") from error
    except MissingMandatoryValue as error:
        raise UserError(f"{prefix}{error.full_key}= is required") from error
    except OmegaConfBaseException as error:
        raise UserError(f"{prefix}{error.full_key or 'config'}: {first_line(error)}") from error
