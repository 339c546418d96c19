"""The interface of a task. Targets and detections are tensors with a row for each frame, in fractions of the frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scnn.errors import UserError

Scores = dict[str, Any]
Writer = Callable[[Any, Tensor, Sequence[Any]], None]  # a frame, its detection, and that as the task's records
Opener = Callable[[Path], AbstractContextManager[Writer]]


def confidence_text(confidence: float) -> str:
    """Write a confidence to four decimals. It never rounds to 0 or 1, which would make the row a label's.

    >>> confidence_text(0.25), confidence_text(0.99999)
    ('0.2500', '0.9999')
    """
    return f"{min(max(confidence, 0.0001), 0.9999):.4f}"


class Head(nn.Module, ABC):
    """From feature maps [F, C, H, W] to a task's raw output. It is built with the maps' [C, H, W].

    A convolution named `first` is run for it, before `forward`. Being linear, it can then run once for a whole snippet.
    """

    takes_crops = False  # whether it also runs on a smaller window of the frame

    def prepare(self, targets: Tensor) -> None:
        """See the training frames' visible targets, once, before training from scratch."""


class Term(NamedTuple):
    """One named part of the loss. The function takes what the task's `match` returns, and gives a scalar."""

    weight: float
    function: Callable[[Any], Tensor]


@dataclass(frozen=True, eq=False)
class Labelled:
    """The labels of adjacent frames of one clip."""

    clip: str
    category: str
    video: str
    frame_rate: float
    times: Tensor
    targets: Tensor
    labelled: Tensor  # the other frames count in no score
    size: tuple[int, int] = (1, 1)  # the footage's width and height


class Annotations(NamedTuple):
    """A clip's labels, with a row for each object in the order of their frames."""

    frames: int
    frame: np.ndarray
    boxes: np.ndarray  # centre and size; a point has none
    names: np.ndarray
    ignored: np.ndarray

    def single(self) -> Tensor:
        targets = np.full((self.frames, 4), np.nan, np.float32)
        targets[self.frame[~self.ignored]] = self.boxes[~self.ignored]
        return torch.from_numpy(targets)


class Task(ABC):
    head: type[Head] = Head  # what its heads derive from
    objective: str  # the score that chooses the best checkpoint; higher is better
    headline: tuple[str, ...]  # the scores that training logs
    threshold = 0.0  # the least confidence of a visible target; validation chooses it, and checkpoints keep it
    labels: tuple[str, ...] = ("box",)  # the kinds that it can learn from: box, point, objects
    links = False  # whether `link` does any work
    delay = 0  # the frames that `link` holds back
    trail = 0  # the earlier detections that `draw` shows
    fields: tuple[str, ...] = ()  # those of its records, if a prediction may have none

    @classmethod
    def settings_for(cls, clips: Sequence[Annotations]) -> dict[str, Any]:
        """What the labels say of its arguments, and of its head's."""
        return {}

    def targets(self, clips: Sequence[Annotations]) -> list[Tensor]:
        """For each clip, a row or rows for each frame. Each opens with a box, which augmentation moves, or NaN."""
        return [own.single() for own in clips]

    def notes(self, clips: Sequence[Annotations]) -> list[str]:
        """What the user should know about how it reads these labels."""
        return []

    def visible(self, targets: Tensor) -> Tensor:
        """The boxes [K, 4] among targets that count."""
        return targets[~targets[:, 0].isnan()]

    @abstractmethod
    def loss_terms(self, *_: Any, **settings: Any) -> dict[str, Term]:
        """Its own terms. The settings are the config's `loss.*` keys."""

    @abstractmethod
    def match(self, head: Any, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Any:
        """What loss terms see, for the head's output on B * n frames with targets [B, n, ...].

        `times` and `labelled` are [B, n]. An unlabelled frame has no target, and must count in no term.
        """

    @abstractmethod
    def decode(self, head: Any, raw: Tensor) -> Tensor:
        """Each frame's detection, or what `link` makes it from."""

    def candidates(self, head: Any, raw: Tensor, count: int) -> Tensor:
        """[F, count, 5]: the likeliest boxes of one target with their chances, best first."""
        raise UserError("scheme=follow puts a window around one target, by its size, so it needs task=box")

    def link(self, found: Iterator[tuple[Any, Tensor]]) -> Iterator[tuple[Any, Tensor]]:
        """From frames with what `decode` gave to frames with their detections, in the light of their neighbours."""
        return found

    @abstractmethod
    def interpolate(self, before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
        """The detections at each of the fractions of the way between two frames' detections."""

    @abstractmethod
    def score(self, found: Sequence[tuple[Labelled, Tensor]]) -> Scores:
        """Plain values, among them `headline`, `frames`, and `metric`, which says in words what `map` is."""

    @abstractmethod
    def records(self, frame: int, time: float, detection: Tensor, size: tuple[int, int]) -> Sequence[Any]:
        """A detection as users get it: named tuples, in pixels of a frame of this width and height."""

    @abstractmethod
    def draw(self, pixels: np.ndarray, detections: Sequence[Tensor], target: Tensor | None = None) -> np.ndarray:
        """A copy of the frame that shows the last detection, its own, and the label if it is given."""

    def prediction_files(self) -> dict[str, Opener]:
        """By name, what `predict` writes beside its rows."""
        return {}

    def evaluation_files(self, found: Sequence[tuple[Labelled, Tensor]]) -> dict[str, Any]:
        """By name, the JSON that `evaluate` writes beside its scores."""
        return {}

    def choose_threshold(self, found: Sequence[tuple[Labelled, Tensor]]) -> float:
        return 0.0

    def blind_guesses(self, training: Sequence[Labelled], scored: Sequence[Labelled]) -> dict[str, Scores]:
        """By name, what guesses score that never see a pixel."""
        return {}
