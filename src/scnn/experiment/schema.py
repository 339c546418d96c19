"""A run's config as typed values, checked before anything starts."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from scnn.data.augmentation import Augmentation
from scnn.data.spec import DataSpec
from scnn.detection.detector import DetectorSpec
from scnn.engine.runner import ENGINES
from scnn.errors import UserError, first_line
from scnn.network.registry import require_choice

Typed = TypeVar("Typed")
PRETRAINED_KEYS = ("weights", "mean", "std")  # the backbone's other keys are its target's arguments


@dataclass
class Scnn:
    m: int | None
    N: int
    rule: str
    norm: str
    ica: bool


@dataclass
class Head:
    name: str
    stride: int | None = None
    anchors: int = 1
    softplus_beta: float = 1.0


@dataclass
class Loss:
    coord: float
    fit: float
    conf: float
    iou: float
    alpha: float = 5.0
    degree: int = 2


@dataclass
class Recipe:
    name: str
    optimiser: str
    lr: float
    tuning_lr: float
    momentum: float
    weight_decay: float
    schedule: str
    warmup: float
    epochs: int
    tuning_epochs: int
    batch_frames: int
    batch_snippets: int
    per_frame_share: float


@dataclass
class Size:
    name: str
    height: int
    width: int
    channels: float
    hidden: int


@dataclass
class Scoring:
    every: list[int]
    noise: float


@dataclass
class Wandb:
    mode: str = "auto"
    project: str = "scnn"
    entity: str | None = None

    def __post_init__(self) -> None:
        require_choice("wandb.mode", self.mode, ("auto", "online", "offline", "disabled"))


@dataclass
class Sweep:
    devices: list[int] | None
    jobs_per_device: int
    real_data: list[str]
    variants: dict[str, Any]


@dataclass
class RunConfig:
    backbone: dict[str, Any]
    scnn: Scnn
    head: Head
    loss: Loss
    recipe: Recipe
    size: Size
    data: DataSpec
    augment: Augmentation
    scoring: Scoring
    trainer: dict[str, Any]
    sweep: Sweep
    seed: int
    outputs: str
    engine: str
    init: str | None
    detect_every: int
    workers: Any
    wandb: Wandb = field(default_factory=Wandb)

    def __post_init__(self) -> None:
        require_choice("engine", self.engine, ENGINES)
        require_choice("recipe.optimiser", self.recipe.optimiser, ("adamw", "sgd"))
        require_choice("recipe.schedule", self.recipe.schedule, ("cosine", "constant"))
        if self.trainer.get("max_epochs") is None:
            self.trainer["max_epochs"] = self.recipe.epochs if self.init is None else self.recipe.tuning_epochs
        values = flatten(asdict(self))
        for (low, high), keys in RANGES.items():
            for key in keys.split():
                _require_range(key, values[key], low, high)
        self.detector_spec()
        for every in self.scoring.every:
            _require_range("scoring.every", every, 1, 1000)
        if self.workers != "auto" and not (isinstance(self.workers, int) and self.workers >= 0):
            raise UserError(f"workers must be auto or a count, not {self.workers!r}")
        if not any((self.loss.coord, self.loss.fit, self.loss.conf, self.loss.iou)):
            raise UserError("every loss weight is 0, so there is nothing to train")
        if self.scnn.norm == "paper" and self.scnn.m is not None and not self.scnn.ica:
            raise UserError("scnn.norm=paper depends on the sources' rotation, so it needs scnn.ica=true")

    @property
    def cache(self) -> Path:
        return Path(self.outputs).expanduser() / "cache"

    @property
    def per_frame_share(self) -> float:
        """A warm start has had its per-frame training, and Eq. 14 has no per-frame form."""
        return 0.0 if self.init is not None or self.scnn.norm == "paper" else self.recipe.per_frame_share

    def detector_spec(self, **pixel_statistics: tuple[float, ...]) -> DetectorSpec:
        """`pixel_mean` and `pixel_std` may be given; `backbone.mean` and `backbone.std` come before them."""
        for key in ("mean", "std"):
            if (given := self.backbone.get(key)) is not None:
                if not isinstance(given, list) or not all(isinstance(value, int | float) for value in given):
                    raise UserError(f"backbone.{key} takes three numbers, such as [0.5,0.5,0.5]")
                pixel_statistics[f"pixel_{key}"] = tuple(map(float, given))
        return DetectorSpec(
            backbone={key: value for key, value in self.backbone.items() if key not in PRETRAINED_KEYS},
            height=self.size.height,
            width=self.size.width,
            m=self.scnn.m,
            N=self.scnn.N,
            rule=self.scnn.rule,
            norm="batch" if self.scnn.m is None and self.scnn.norm == "paper" else self.scnn.norm,
            head=self.head.name,
            hidden=self.size.hidden,
            anchors=self.head.anchors,
            softplus_beta=self.head.softplus_beta,
            stride=self.head.stride,
            **pixel_statistics,
        )


RANGES = {
    (
        0,
        math.inf,
    ): "loss.coord loss.fit loss.conf loss.iou recipe.weight_decay scoring.noise",
    (1e-12, math.inf): "loss.alpha recipe.lr recipe.tuning_lr head.softplus_beta",
    (0, 1): "recipe.warmup recipe.per_frame_share augment.shift augment.scale augment.colour",
    (0, 0.9999): "recipe.momentum",
    (0, 8): "loss.degree",
    (0.01, 16): "size.channels",
    (8, 4096): "size.height size.width",
    (1, 4096): "size.hidden head.anchors head.stride recipe.batch_snippets detect_every sweep.jobs_per_device",
    (2, 65536): "recipe.batch_frames",
    (0, 2**32 - 1): "seed",
}


def _require_range(key: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        wanted = f"from {low} to {high}" if high < math.inf else "positive" if low else "0 or more"
        raise UserError(f"{key} must be {wanted}, not {value}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """
    >>> flatten({"scnn": {"m": 8}, "seed": 0})
    {'scnn.m': 8, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def typed(schema: type[Typed], values: Any) -> Typed:
    """The values as that dataclass. Unknown keys are refused, which Hydra's `+` would let through."""
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))  # type: ignore[return-value]
    except (ConfigKeyError, ConfigAttributeError) as error:
        known = ", ".join(getattr(error.object_type, "__dataclass_fields__", ()))
        raise UserError(f"unknown key {error.full_key}; the keys there are {known}") from error
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key}= is required") from error
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key or 'config'}: {first_line(error)}") from error
