"""The weighted sum of a task's loss terms and the user's."""

import inspect
from functools import reduce
from operator import add
from typing import Any

from torch import Tensor, nn

from scnn.errors import UserError, first_line, require_range
from scnn.targets import build, resolve_target
from scnn.tasks import Criterion, Term


def _users_term(name: str, description: Any) -> Term:
    part = f"loss.terms.{name}"
    target = resolve_target(description, part)
    arguments = {key: value for key, value in description.items() if key != "weight"}
    if inspect.isfunction(target):  # a mistyped argument must not wait for the first step
        try:
            inspect.signature(target).bind(None, **{key: None for key in arguments if not key.startswith("_")})
        except TypeError as error:
            raise UserError(f"{part}: {error}") from error
    return Term(description.get("weight", 1.0), build({"_partial_": not inspect.isclass(target)} | arguments, part))


class Loss(nn.Module):
    """The criterion's terms under these settings. `terms` describes more, or replaces one by its name."""

    def __init__(self, criterion: Criterion, terms: dict[str, Any] | None = None, **settings: Any) -> None:
        super().__init__()
        try:
            self.terms = criterion.terms(**settings)
        except TypeError as error:
            known = ", ".join(inspect.signature(criterion.terms).parameters)
            raise UserError(f"loss: {first_line(error)}; the keys there are {known} and terms.NAME") from error
        self.terms |= {name: _users_term(name, description) for name, description in (terms or {}).items()}
        for name, term in self.terms.items():
            require_range(f"loss.{name}", term.weight, 0)
        if "loss" in self.terms:
            raise UserError("a loss term named `loss` would be logged as the total; give it another name")
        if not any(term.weight for term in self.terms.values()):
            raise UserError("every loss weight is 0, so there is nothing to train")
        functions = (term.function for term in self.terms.values())
        # A term that has weights is trained too.
        self.layers = nn.ModuleList(function for function in functions if isinstance(function, nn.Module))

    def forward(self, matched: Any) -> dict[str, Tensor]:
        """Return the unweighted terms, and their weighted sum as `loss`."""
        values = {name: term.function(matched) for name, term in self.terms.items()}
        return values | {"loss": reduce(add, (term.weight * values[name] for name, term in self.terms.items()))}
