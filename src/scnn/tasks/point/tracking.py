"""One point for each frame, chosen among its candidates by where the frames around it put the target."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.linking import Linker

FLOOR = 0.002  # added to each chance
HIDDEN = 0.05  # the chance that stands for "none of them"
SPEED = 0.3  # in frames' widths a second: a change of velocity that costs little
TURN = 0.5  # the weight of a larger change
SWITCH = 2.0  # the cost of losing the target, and of finding it
MOMENTUM = 0.7
LONGEST_GAP = 3  # frames without a candidate that are filled in


def linked(found: Iterator[tuple[Any, Tensor]], lag: int) -> Iterator[tuple[Any, Tensor]]:
    for frame, row in _filled(_chosen(found, lag)):
        yield frame, torch.from_numpy(row)


def _chosen(found: Iterator[tuple[Any, Tensor]], lag: int) -> Iterator[tuple[Any, np.ndarray, bool]]:
    """Each frame with its row, and whether that lies on the path. The last state of a step is the hidden one."""
    linker: Linker[tuple[Any, np.ndarray]] = Linker(lag)
    time, points, velocities = 0.0, np.zeros((0, 2)), np.zeros((0, 2))

    def decided(steps: list[tuple[tuple[Any, np.ndarray], int]]) -> Iterator[tuple[Any, np.ndarray, bool]]:
        for (frame, rows), choice in steps:
            yield frame, rows[choice % len(rows)].copy(), choice < len(rows)

    for frame, candidates in found:
        rows, costs, elapsed = np.nan_to_num(candidates.numpy()), None, max(frame.time - time, 1e-6)
        moves = (rows[:, :2] - points[:, None]) / elapsed
        if len(points):
            costs = np.full((len(rows) + 1,) * 2, SWITCH)
            costs[:-1, :-1] = TURN * np.log1p(((moves - MOMENTUM * velocities[:, None]) ** 2).sum(2) / SPEED**2)
            costs[-1, -1] = 0
        yield from decided(linker.push((frame, rows), np.log(np.append(rows[:, 2] + FLOOR, HIDDEN)), costs))
        moves = np.concatenate([moves, np.zeros((1, len(rows), 2))])
        time, points, velocities = frame.time, rows[:, :2], moves[linker.before[:-1], np.arange(len(rows))]
    yield from decided(linker.finish())


def _filled(path: Iterator[tuple[Any, np.ndarray, bool]]) -> Iterator[tuple[Any, np.ndarray]]:
    """A frame off the path keeps its best candidate, at a low confidence, unless it lies in a short gap."""
    before: tuple[Any, np.ndarray] | None = None
    gap: list[tuple[Any, np.ndarray]] = []
    for frame, row, on_path in path:
        if not on_path:
            row[2] *= HIDDEN
            gap.append((frame, row))
            if before is not None and len(gap) <= LONGEST_GAP:
                continue
        elif before is not None:
            for own, guess in gap:
                share = (own.time - before[0].time) / max(frame.time - before[0].time, 1e-9)
                guess[:] = *(before[1][:2] + share * (row[:2] - before[1][:2])), HIDDEN * min(before[1][2], row[2])
        yield from gap
        gap, before = [], (frame, row) if on_path else None
        if on_path:
            yield frame, row
    yield from gap
