"""The weighted sum of a task's loss terms and the user's."""

import inspect
from functools import reduce
from operator import add
from typing import Any

from torch import Tensor, nn

from scnn.errors import UserError, first_line, require_range
from scnn.targets import build, resolve
from scnn.tasks.base import Task, Term


class Loss(nn.Module):
    """`terms` adds to the task's own, or replaces one by its name. The other settings are the task's."""

    def __init__(self, task: Task, terms: dict[str, Any] | None = None, **settings: Any) -> None:
        super().__init__()
        try:
            self.terms = task.loss_terms(**settings)
        except TypeError as error:
            known = ", ".join(inspect.signature(task.loss_terms).parameters)
            raise UserError(f"loss: {first_line(error)}; the keys there are {known} and terms.NAME") from error
        for name, description in (terms or {}).items():
            part = f"loss.terms.{name}"
            target = resolve(description, part)
            own = {key: value for key, value in description.items() if key != "weight"}
            if inspect.isfunction(target):
                try:
                    inspect.signature(target).bind(None, **{key: own[key] for key in own if not key.startswith("_")})
                except TypeError as error:
                    raise UserError(f"{part}: {error}") from error
            function = build({"_partial_": not inspect.isclass(target)} | own, part)
            self.terms[name] = Term(description.get("weight", 1.0), function)
        for name, term in self.terms.items():
            require_range(f"loss.{name}", term.weight, 0)
        if "loss" in self.terms:
            raise UserError("loss.terms.loss would be logged as the total; give it another name")
        if not any(term.weight for term in self.terms.values()):
            raise UserError("every loss weight is 0, so there is nothing to train")
        # A term's own parameters are trained and saved too.
        self.layers = nn.ModuleList(t.function for t in self.terms.values() if isinstance(t.function, nn.Module))

    def forward(self, matched: Any) -> dict[str, Tensor]:
        """The unweighted terms, and their weighted sum as `loss`."""
        values = {name: term.function(matched) for name, term in self.terms.items()}
        return values | {"loss": reduce(add, (term.weight * values[name] for name, term in self.terms.items()))}
