"""The moments rule: the max of two Gaussian forms, as the form with the same first two moments.

The backward passes are derived by hand. They keep only their inputs and compute the rest again.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scnn.canonical.form import Canonical, total, widen
from scnn.errors import UserError

Parts = tuple[Tensor, Tensor, Tensor]  # mean, sensitivities, noise variance

# Beyond this many standard deviations the loser's share is below rounding, and would only breed denormals.
DECIDED_AT = {torch.float32: 8.0, torch.float64: 37.0}
LEAST_SPREAD = {torch.float32: 1e-30, torch.float64: 1e-200}


class Hinge:
    """The statistics of max(Z, 0) for Z with mean `gap` and variance `spread`."""

    def __init__(self, gap: Tensor, spread: Tensor) -> None:
        limit = DECIDED_AT[gap.dtype]
        self.sign = (gap >= 0).to(gap.dtype).mul_(2).sub_(1)
        self.theta = spread.clamp_min(LEAST_SPREAD[gap.dtype]).sqrt_()
        self.t = (gap.abs() / self.theta).clamp_max_(limit)
        undecided = ((self.t < limit) & (spread > LEAST_SPREAD[gap.dtype])).to(gap.dtype)
        self.tail = torch.erfc(self.t * math.sqrt(0.5)).mul_(undecided).mul_(0.5)
        self.density = self.t.square().mul_(-0.5).exp_().mul_(undecided).mul_(1 / math.sqrt(2 * math.pi))
        self.lift = self.density - self.t * self.tail
        self.leftover = (self.tail * (1 - self.tail) - self.lift * (self.t + self.lift)).clamp_min_(0)
        # Each share is formed from the tail itself: 1 - (1 - tail) would round a small one to zero.
        signed_tail = self.sign * self.tail
        self.first_share = (0.5 + 0.5 * self.sign).sub_(signed_tail)
        self.second_share = (0.5 - 0.5 * self.sign).add_(signed_tail)

    def backward(self, grad_mean: Tensor, grad_share: Tensor, grad_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of `gap` (its direct path to the mean aside) and of `spread`."""
        half_slope = (self.t + self.lift) * self.tail - (1 - self.tail) * self.density  # d leftover / dt, halved
        peak = self.density / self.theta
        through_share = grad_share * peak
        grad_gap = through_share + 2 * grad_noise * self.theta * self.sign * half_slope
        grad_spread = 0.5 * (grad_mean * peak - through_share * self.sign * self.t / self.theta)
        return grad_gap, grad_spread + grad_noise * (self.leftover - self.t * half_slope)


class Contest(NamedTuple):
    """Two forms compared, in at least float32."""

    first: Parts
    second: Parts
    sens_gap: Tensor
    spread: Tensor
    hinge: Hinge

    @classmethod
    def between(cls, first: Parts, second: Parts) -> "Contest":
        """Compare two forms."""
        first, second = _widened(first), _widened(second)
        sens_gap = first[1] - second[1]
        spread = total(sens_gap.square()) + first[2] + second[2]
        return cls(first, second, sens_gap, spread, Hinge(first[0] - second[0], spread))

    def winner(self) -> Parts:
        """Return the form of their max."""
        hinge, p, q = self.hinge, self.hinge.first_share, self.hinge.second_share
        return (
            torch.maximum(self.first[0], self.second[0]) + hinge.theta * hinge.lift,
            (p.unsqueeze(1) * self.first[1]).addcmul_(q.unsqueeze(1), self.second[1]),
            p * p * self.first[2] + q * q * self.second[2] + self.spread * hinge.leftover,
        )

    def backward(self, grads: Parts) -> tuple[Parts, Parts]:
        """Turn the gradients of the winner into those of the two forms."""
        mean, sens, noise = _widened(grads)
        p, q = self.hinge.first_share, self.hinge.second_share
        share = total(sens * self.sens_gap) + 2 * noise * (p * self.first[2] - q * self.second[2])
        gap, spread = self.hinge.backward(mean, share, noise)
        first_sens = (p.unsqueeze(1) * sens).addcmul_(spread.unsqueeze(1), self.sens_gap, value=2)
        return (
            (p * mean + gap, first_sens, p * p * noise + spread),
            (q * mean - gap, sens - first_sens, q * q * noise + spread),
        )


def fold(operands: Sequence[Parts]) -> Parts:
    """Take the max of many forms, pair by pair from the left."""
    best = operands[0]
    for operand in operands[1:]:
        best = _larger(best, operand)
    return best


def fold_backward(operands: Sequence[Parts], grads: Parts) -> list[Parts]:
    """Turn the gradients of `fold`'s result into those of each operand."""
    leaders = list(accumulate(operands[:-1], _larger))
    result = []
    for operand in reversed(operands[1:]):
        grads, operand_grads = Contest.between(leaders.pop(), operand).backward(grads)
        result.append(operand_grads)
    return [grads, *reversed(result)]


def _larger(first: Parts, second: Parts) -> Parts:
    return Contest.between(first, second).winner()


def _widened(parts: Parts) -> Parts:
    return widen(parts[0]), widen(parts[1]), widen(parts[2])


def parts_of(form: Canonical) -> Parts:
    """Take a form apart into its mean, sensitivities and noise variance."""
    return form.mean, form.sens, form.noise_or_zeros()


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parts: Any) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*parts)
        return tuple(part.to(parts[0].dtype) for part in _larger(parts[:3], parts[3:]))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, ...]:
        parts = ctx.saved_tensors
        first, second = Contest.between(parts[:3], parts[3:]).backward(grads)
        return *first, *second


class _Relu(torch.autograd.Function):
    """The max with zero, without the passes over a second operand's planes."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, sens: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        spread = total(widen(sens).square()) + noise
        ctx.save_for_backward(mean, sens, noise, spread)
        hinge = Hinge(widen(mean), spread)
        share = hinge.first_share
        return (
            (mean.relu() + hinge.theta * hinge.lift).to(mean.dtype),
            sens * share.to(sens.dtype).unsqueeze(1),
            (share * share * noise + spread * hinge.leftover).to(mean.dtype),
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_mean: Tensor, grad_sens: Tensor, grad_noise: Tensor) -> tuple[Tensor, ...]:
        mean, sens, noise, spread = ctx.saved_tensors
        hinge = Hinge(widen(mean), spread)
        share, grad_noise = hinge.first_share, widen(grad_noise)
        grad_share = total(sens * grad_sens, spread.dtype) + 2 * share * grad_noise * noise
        grad_gap, grad_spread = hinge.backward(grad_mean, grad_share, grad_noise)
        result = sens * (2 * grad_spread).to(sens.dtype).unsqueeze(1)
        result.addcmul_(grad_sens, share.to(sens.dtype).unsqueeze(1))
        return share * grad_mean + grad_gap, result, share * share * grad_noise + grad_spread


def maximum(a: Canonical, b: Canonical | Tensor | float) -> Canonical:
    """Take the paper's max of a form and another form or a constant. Their private noises are independent.

    >>> standard = Canonical(torch.zeros(1), torch.ones(1, 1))
    >>> maximum(standard, 0.0).mean
    tensor([0.3989])
    """
    if not isinstance(b, Canonical):
        return relu(a + -b) + b
    if a.sens.shape != b.sens.shape:
        raise UserError(f"the forms differ in shape: sens is {list(a.sens.shape)} and {list(b.sens.shape)}")
    mean, sens, noise = _Maximum.apply(*parts_of(a), *parts_of(b))
    return Canonical(mean, sens, noise, b.sources if a.sources is None else a.sources)


def relu(form: Canonical) -> Canonical:
    """Take the max of a form and zero."""
    mean, sens, noise = _Relu.apply(*parts_of(form))
    return Canonical(mean, sens, noise, form.sources)
