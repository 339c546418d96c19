"""The same object from one detected frame to the next: its id, and its box on the frames between."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from scnn.tasks.objects.columns import CLASS, CONFIDENCE, ID, TRACK

FOLLOWED = 0.05  # the least confidence of a box that is matched
FARTHEST = 1.5  # of a match: the distance in the object's sizes, plus the change in its size's logarithm
PATIENCE = 10  # detected frames for which a visible object is remembered
SMOOTHING = 0.5  # of its velocity


def _pairs(known: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = (known[:, None, 2:4] + rows[:, 2:4]) / 2 + 1e-6
    costs = np.linalg.norm((known[:, None, :2] - rows[:, :2]) / sizes, axis=2)
    costs += abs(np.log((known[:, None, 2:4] + 1e-6) / (rows[:, 2:4] + 1e-6))).mean(2)
    costs = np.where(known[:, None, CLASS] == rows[:, CLASS], costs, FARTHEST).clip(max=FARTHEST)
    earlier, later = linear_sum_assignment(costs)
    near = costs[earlier, later] < FARTHEST
    return earlier[near], later[near]


def identified(found: Iterator[tuple[Any, Tensor]], threshold: float) -> Iterator[tuple[Any, Tensor]]:
    """Each frame's rows with their track and id. Visible boxes and known objects have the first choice."""
    known, velocities, ages = np.zeros((0, ID + 1)), np.zeros((0, 2)), np.zeros(0)
    tracks = ids = 0
    for frame, detections in found:
        rows = np.pad(np.nan_to_num(detections.double().numpy()), ((0, 0), (0, 2)))
        visible = rows[:, CONFIDENCE] >= max(threshold, 1e-9)
        followed = visible | (rows[:, CONFIDENCE] >= FOLLOWED)
        known[:, :2] += velocities
        waiting, moves = np.ones(len(known), bool), np.zeros((len(rows), 2))
        for old, new in ((known[:, ID] > 0, visible), (waiting, followed)):
            olds, news = np.flatnonzero(old & waiting), np.flatnonzero(new & (rows[:, TRACK] == 0))
            first, second = _pairs(known[olds], rows[news])
            earlier, later = olds[first], news[second]
            rows[later, TRACK:], waiting[earlier] = known[earlier, TRACK:], False
            surprise = (rows[later, :2] - known[earlier, :2]) / (1 + ages[earlier, None])
            moves[later] = velocities[earlier] + SMOOTHING * surprise
        born, named = followed & (rows[:, TRACK] == 0), visible & (rows[:, ID] == 0)
        # float32 counts exactly only to 2^24, and a track is over long before its number comes round.
        rows[born, TRACK], rows[named, ID] = (
            1 + (tracks + np.arange(born.sum())) % 2**23,
            ids + 1 + np.arange(named.sum()),
        )
        tracks, ids = tracks + int(born.sum()), ids + int(named.sum())
        kept = waiting & (known[:, ID] > 0) & (ages < PATIENCE)
        known, velocities = np.r_[rows[followed], known[kept]], np.r_[moves[followed], velocities[kept]]
        ages = np.r_[np.zeros(followed.sum()), ages[kept] + 1]
        yield frame, torch.from_numpy(rows).float()


def between(before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
    """Matched boxes move. The others are those of the nearer frame."""
    first, second = ((before[:, None, TRACK] == after[:, TRACK]) & (after[:, TRACK] > 0)).nonzero().T
    moved = torch.lerp(before[first], after[second], fractions[:, None, None].to(before.dtype))
    moved[..., CLASS], moved[..., TRACK:] = after[second, CLASS], after[second, TRACK:]
    early, late = before.repeat(len(fractions), 1, 1), after.repeat(len(fractions), 1, 1)
    early[:, first], late[:, second] = moved, moved
    return torch.where(fractions[:, None, None] <= 0.5, early, late)
