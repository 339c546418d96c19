"""The optimiser and its schedule, each by a plain name or a `_target_`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from scnn.errors import UserError, require_range
from scnn.targets import build, offered


@dataclass(frozen=True)
class Optimising:
    """The config's keys for optimising. `momentum`, `weight_decay` and `warmup` serve only the plain names."""

    optimiser: Any = "adamw"
    schedule: Any = "cosine"
    lr: float = 0.002
    momentum: float = 0.9
    weight_decay: float = 0.05
    warmup: float = 0.05

    def __post_init__(self) -> None:
        for key, names in (("optimiser", ("adamw", "sgd")), ("schedule", ("cosine", "constant"))):
            if not isinstance(value := getattr(self, key), dict) and value not in names:
                raise UserError(f"recipe.{key} must be {', '.join(names)} or {{_target_:CLASS}}, not {value!r}")
        require_range("recipe.lr", self.lr, 1e-12)
        require_range("recipe.momentum", self.momentum, 0, 0.9999)
        require_range("recipe.weight_decay", self.weight_decay, 0)
        require_range("recipe.warmup", self.warmup, 0, 1)

    def configure(self, parameters: list[nn.Parameter], steps: float, epochs: int | None = None) -> dict[str, Any]:
        """Return what Lightning's `configure_optimizers` must, for a training of this many steps."""
        optimiser = self._optimiser(parameters)
        return {"optimizer": optimiser, "lr_scheduler": self._schedule(optimiser, max(1, steps), epochs or 1)}

    def _optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimiser == "sgd":
            return torch.optim.SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay)
        if self.optimiser == "adamw":
            groups: list[dict[str, Any]] = [
                {"params": [parameter for parameter in parameters if parameter.dim() > 1]},
                {"params": [parameter for parameter in parameters if parameter.dim() <= 1], "weight_decay": 0.0},
            ]
            return torch.optim.AdamW(groups, self.lr, (self.momentum, 0.99), weight_decay=self.weight_decay)
        description = offered(self.optimiser | {"_partial_": False}, "recipe.optimiser", lr=self.lr)
        return build(description, "recipe.optimiser", parameters, kind=torch.optim.Optimizer)

    def _schedule(self, optimiser: torch.optim.Optimizer, steps: float, epochs: int) -> dict[str, Any]:
        def factor(step: int) -> float:
            decay = (1 + math.cos(math.pi * min(1, step / steps))) / 2 if self.schedule == "cosine" else 1
            return decay * min(1, (step + 1) / max(1, self.warmup * steps if steps < math.inf else 1))

        if isinstance(self.schedule, str):
            return {"scheduler": LambdaLR(optimiser, factor), "interval": "step"}
        length = epochs if self.schedule.get("interval") == "epoch" else steps
        description = offered(self.schedule | {"_partial_": False}, "recipe.schedule", total_steps=length, T_max=length)
        settings = {key: description.pop(key) for key in ("interval", "frequency", "monitor") if key in description}
        if settings.get("interval", "step") not in ("step", "epoch"):
            raise UserError(f"recipe.schedule.interval must be step or epoch, not {settings['interval']!r}")
        schedule = build(description, "recipe.schedule", optimiser, kind=LRScheduler)
        watches_a_score = isinstance(schedule, ReduceLROnPlateau)
        defaults = (
            {"interval": "epoch", "monitor": "val/loss", "strict": False} if watches_a_score else {"interval": "step"}
        )
        return defaults | settings | {"scheduler": schedule}
