"""The interface of what is compared, and the settings that are tried."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scnn.evaluation.contest import FrameInMemory
from scnn.tasks.base import Stream

Settings = dict[str, Any]  # a `scheme`, and its arguments
WHOLE_FRAMES: Settings = {"scheme": "snippet", "m": None}
SHARING: list[Settings] = [
    *({"scheme": "sparse", "threshold": threshold, "margin": 2} for threshold in (5, 10)),
    *({"scheme": "sparse", "threshold": 20, "margin": margin} for margin in (4, 2, 1)),
    *({"scheme": "snippet", "m": m} for m in (8, 4)),
]
STEPS = (1, 2, 4, 8)  # of frame skipping


def label_of(settings: Settings) -> str:
    """Name some settings for a table."""
    if settings["scheme"] == "sparse":
        return f"Sparse, threshold {settings['threshold']}, margin {settings['margin']}"
    return "Whole frames on the fast path" if settings["m"] is None else f"SCNN, m={settings['m']}"


class Method(NamedTuple):
    """One way to run the subject."""

    label: str
    settings: Settings
    span: int  # the frames of its snippets
    stream: Callable[[Sequence[FrameInMemory], int], Stream]  # it detects on every k-th of the frames, and on the last


class Subject(ABC):
    """A detector or a model. Its first method is the reference, which is run on every frame."""

    methods: list[Method]
    notes: list[str]  # for the user, such as why a method is left out
    size: tuple[int, int]  # the height and width to which the frames are scaled
    threshold: float  # the confidence from which a box counts
    needs_originals = False
    setting: str  # the device and the precision, in words

    @abstractmethod
    def usage(self, method: Method, every: int) -> str:
        """Return the line that runs a method on every k-th frame."""
