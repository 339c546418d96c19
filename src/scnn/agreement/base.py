"""The interface of a measure of agreement."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

from scnn.tasks import Detections, Tracker

Tally = Counter[Any]  # sums over frames, from which the score follows


class Agreement(ABC):
    """A measure for one kind of answer. Its `tracker` fills the frames that a user's model skips."""

    name: str  # in a table's caption
    tracker = Tracker()

    @abstractmethod
    def tally(self, found: Detections, reference: Detections) -> Tally:
        """Compare one frame's answers."""

    @abstractmethod
    def score(self, tally: Tally) -> float | None:
        """Return the agreement, which is 100 for equal answers. None means that there was nothing to compare."""
