"""One point for each frame, chosen among its candidates by where the frames around it put the target."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from scnn.linking import Linker
from scnn.tasks.base import Stream, Tracker
from scnn.tasks.box.task import interpolate_one_target
from scnn.tasks.detections import Detections

FLOOR = 0.002  # added to each chance
HIDDEN = 0.05  # the chance that stands for "none of them"
SPEED = 0.3  # in frames' widths a second: a change of velocity that costs little
TURN = 0.5  # the weight of a larger change
SWITCH = 2.0  # the cost of losing the target, and of finding it
MOMENTUM = 0.7
LONGEST_GAP = 3  # frames without a candidate that are filled in


class PointTracker(Tracker):
    """Chooses among each frame's candidates by Viterbi's algorithm, `lag` frames late. None turns that off."""

    def __init__(self, lag: int | None) -> None:
        self.lag = lag
        self.links = lag is not None
        self.latency = 0 if lag is None else lag + LONGEST_GAP

    @override
    def link(self, stream: Stream, threshold: float) -> Stream:
        if self.lag is None:
            yield from stream
            return
        for frame, point, chance, _ in _gaps_filled(_best_path(stream, self.lag)):
            row = torch.tensor([*point, 0, 0, chance], dtype=torch.float32)
            yield frame, Detections(confidence=row[4], boxes=row[:4])

    @override
    def interpolate(self, before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
        return interpolate_one_target(before, after, fractions, threshold)


class _Choice(NamedTuple):
    frame: Any
    point: np.ndarray
    chance: float
    is_on_path: bool  # if not, the target is taken to be hidden, and the point is the frame's best candidate


def _best_path(stream: Stream, lag: int) -> Iterator[_Choice]:
    """Yield each frame's choice. A frame's states are its candidates, and then one for a hidden target."""
    linker: Linker[list[_Choice]] = Linker(lag)
    last_time, last_points, velocities = 0.0, np.zeros((0, 2)), np.zeros((0, 2))
    for frame, candidates in stream:
        points = np.nan_to_num(candidates.boxes.numpy()[:, :2])
        chances = np.nan_to_num(candidates.confidence.numpy())
        states = [_Choice(frame, point, chance, True) for point, chance in zip(points, chances, strict=True)]
        states.append(_Choice(frame, points[0], HIDDEN * chances[0], False))
        moves = (points - last_points[:, None]) / max(frame.time - last_time, 1e-6)  # [earlier, these, 2]
        costs = _costs(moves, velocities) if len(last_points) else None
        for decided, choice in linker.push(states, np.log(np.append(chances + FLOOR, HIDDEN)), costs):
            yield decided[choice]
        moves = np.concatenate([moves, np.zeros((1, len(points), 2))])  # a target that reappears starts at rest
        velocities = moves[linker.before[:-1], np.arange(len(points))]
        last_time, last_points = frame.time, points
    for decided, choice in linker.finish():
        yield decided[choice]


def _costs(moves: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Return the cost of going from each state of one frame to each state of the next."""
    costs = np.full((len(moves) + 1, moves.shape[1] + 1), SWITCH)
    surprise = ((moves - MOMENTUM * velocities[:, None]) ** 2).sum(2)
    costs[:-1, :-1] = TURN * np.log1p(surprise / SPEED**2)
    costs[-1, -1] = 0
    return costs


def _gaps_filled(path: Iterator[_Choice]) -> Iterator[_Choice]:
    """Put the frames of a short gap on the line between its two ends, at a low confidence."""
    before: _Choice | None = None
    gap: list[_Choice] = []
    for choice in path:
        if choice.is_on_path:
            yield from (gap if before is None else [_between(before, choice, hidden.frame) for hidden in gap])
            yield choice
            before, gap = choice, []
        elif before is not None and len(gap) < LONGEST_GAP:
            gap.append(choice)
        else:
            yield from (*gap, choice)
            before, gap = None, []
    yield from gap


def _between(before: _Choice, after: _Choice, frame: Any) -> _Choice:
    share = (frame.time - before.frame.time) / max(after.frame.time - before.frame.time, 1e-9)
    point = before.point + share * (after.point - before.point)
    return _Choice(frame, point, HIDDEN * min(before.chance, after.chance), False)
