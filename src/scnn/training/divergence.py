"""Noticing a loss that is not finite, without making a GPU wait in every step."""

import torch
from pytorch_lightning.strategies import Strategy
from torch import Tensor

from scnn.errors import UserError

STEPS_BETWEEN_CHECKS = 10


class RecentLosses:
    """The loss terms of the steps since the last check. They stay on their device until then."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, dict[str, Tensor]]] = []

    def add(self, step: int, terms: dict[str, Tensor]) -> None:
        """Keep a step's terms, with their sum under `loss`."""
        self.steps.append((step, {name: term.detach() for name, term in terms.items()}))

    @property
    def is_due(self) -> bool:
        """Whether it is time for a check."""
        return len(self.steps) >= STEPS_BETWEEN_CHECKS

    def check(self, strategy: Strategy) -> float | None:
        """Return the mean of the losses, if there are any, and forget them.

        All processes must call this together. If any of them has a loss that is not finite, they all raise.
        """
        steps, self.steps = self.steps, []
        if not steps:
            return None
        losses = torch.stack([terms["loss"] for _, terms in steps]).cpu()
        is_finite = losses.isfinite().tolist()
        if strategy.reduce_boolean_decision(all(is_finite), all=True):
            return losses.mean().item()
        place = "in another process"
        if not all(is_finite):
            step, terms = steps[is_finite.index(False)]
            shown = ", ".join(f"{name} {term:.3g}" for name, term in terms.items())
            place = f"at step {step} ({shown})"
        raise UserError(f"the loss is not finite {place}. Lower recipe.lr or the loss weights")
