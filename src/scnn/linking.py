"""The best path through each frame's candidates, decided with a fixed latency."""

from collections import deque
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")


class Linker(Generic[Item]):
    """Viterbi's algorithm with a lag, so that it holds `lag + 1` steps however long the stream is.

    >>> linker, stay = Linker(lag=1), 9 * (1 - np.eye(2))
    >>> linker.push("a", np.array([1.0, 0]), None), linker.push("b", np.array([0, 3.0]), stay), linker.finish()
    ([], [('a', 1)], [('b', 1)])
    """

    def __init__(self, lag: int) -> None:
        self.lag = lag
        self.steps: deque[tuple[Item, np.ndarray]] = deque()
        self.totals = np.zeros(0)  # of the best path that ends in each of the newest candidates
        self.before = np.zeros(0, int)  # the candidate that each of those paths came from

    def push(self, item: Item, scores: np.ndarray, costs: np.ndarray | None) -> list[tuple[Item, int]]:
        """Add a step, and return the one that is now decided with its choice, if there is one.

        `scores` are those of its candidates, and `costs` [earlier, these] those of reaching them, or None at the start.
        """
        reached = np.zeros((1, len(scores))) if costs is None else self.totals[:, None] - costs
        self.before, totals = reached.argmax(0), reached.max(0) + scores
        self.totals = totals - totals.max()
        self.steps.append((item, self.before))
        if len(self.steps) <= self.lag:
            return []
        decided = self.finish()[:1]
        self.steps.popleft()
        return decided

    def finish(self) -> list[tuple[Item, int]]:
        """Return the undecided steps, each with its choice on the path that now leads."""
        path, choice = [], int(self.totals.argmax()) if self.steps else 0
        for item, before in reversed(self.steps):
            path.append((item, choice))
            choice = int(before[choice])
        return path[::-1]
