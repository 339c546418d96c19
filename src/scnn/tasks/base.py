"""The interfaces of a task. docs/extending.md walks through them, and examples/task is a whole one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from scnn.errors import UserError
from scnn.tasks.detections import Detections
from scnn.tasks.labels import LABEL_KINDS, Annotations, ClipLabels
from scnn.tasks.scores import Metric, Prediction, Scores

if TYPE_CHECKING:
    from scnn.video.canvas import Canvas

Stream = Iterator[tuple[Any, Detections]]  # frames, each with its detections
Writer = Callable[[Any, Detections, Sequence[Any]], None]  # takes a frame, its detections, and those as records
Opener = Callable[[Path], AbstractContextManager[Writer]]


class Head(nn.Module, ABC):
    """The layers from feature maps [F, C, H, W] to a task's raw output. It is built with the maps' [C, H, W].

    A convolution named `first` is run for it, before `forward`. Being linear, it can then run once for a whole snippet.
    """

    takes_crops = False  # whether it also runs on a smaller window of the frame

    def prepare(self, targets: Tensor) -> None:
        """See the boxes [K, 4] of the training frames, once, before training from scratch."""


class Term(NamedTuple):
    """One part of the loss. The function takes what the criterion's `match` returns, and gives a scalar."""

    weight: float
    function: Callable[[Any], Tensor]


class Outputs(NamedTuple):
    """What a loss term sees of F frames, unless its criterion matches them in a way of its own."""

    raw: Tensor  # [F, ...]: the head's output
    targets: Tensor  # [F, ...]
    labelled: Tensor  # [F]; the other frames must count in no term


class Criterion(ABC):
    """How a task learns."""

    temporal_terms: tuple[str, ...] = ()  # those that need adjacent frames, and so do not change a per-frame run

    @abstractmethod
    def terms(self, *_: Any, **settings: Any) -> dict[str, Term]:
        """Return the loss terms by name. The config's `loss.*` keys arrive as keyword arguments."""

    def match(self, head: Any, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Any:
        """Pair the head's output [B * n, ...] with targets [B, n, ...]. `times` and `labelled` are [B, n]."""
        return Outputs(raw, targets.flatten(0, 1), labelled.flatten())


class Decoder(ABC):
    """How a head's output becomes detections. The engines compile and export the first of its two steps."""

    @abstractmethod
    def decode(self, head: Any, raw: Tensor) -> Tensor:
        """Turn the head's output for F frames into one floating-point tensor [F, ...]."""

    @abstractmethod
    def unpack(self, rows: Tensor) -> Detections:
        """Name the columns of what `decode` gave."""

    def candidates(self, head: Any, raw: Tensor, count: int) -> Tensor:
        """Decode the `count` likeliest boxes of one target, best first, as rows [F, count, ...] for `unpack`."""
        raise UserError("this scheme keeps one window on one target, so it needs task=box; data.id= picks a target")


class Tracker:
    """How the detections of neighbouring frames bear on each other. As it stands, they do not."""

    links = False  # whether `link` does any work
    latency = 0  # the frames that `link` holds back

    def link(self, stream: Stream, threshold: float) -> Stream:
        """Revise each frame's detections in the light of its neighbours, and yield the frames in order."""
        return stream

    def interpolate(self, before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
        """Guess the detections of F skipped frames, each a fraction [F] of the way between two detected frames."""
        return before.where(fractions <= 0.5, after)


class Evaluator(ABC):
    """How detections are scored."""

    metric: Metric
    objective: str | None = None  # the key of the score that chooses the best checkpoint, if it is not the metric
    logged: tuple[str, ...] = ()  # the keys of further scores that validation logs

    @abstractmethod
    def score(self, predictions: Sequence[Prediction], threshold: float) -> Scores:
        """Score some clips. A detection is visible if its confidence reaches the threshold."""

    def choose_threshold(self, predictions: Sequence[Prediction]) -> float:
        """Return the best threshold for these validation clips."""
        return 0.0

    def baselines(self, training: Sequence[ClipLabels], scored: Sequence[ClipLabels]) -> dict[str, Scores]:
        """Score trivial baselines, which guess from the training labels and never see a pixel."""
        return {}

    def files(self, predictions: Sequence[Prediction]) -> dict[str, Any]:
        """Return, by file name, the JSON that `evaluate` writes beside its scores."""
        return {}

    @property
    def objective_key(self) -> str:
        """The key of the score that chooses the best checkpoint."""
        return self.objective or self.metric.key

    @property
    def logged_keys(self) -> list[str]:
        """The keys of all scores that validation logs."""
        return list(dict.fromkeys([self.metric.key, *self.logged, self.objective_key]))

    def logged_scores(self, scores: Scores) -> dict[str, float]:
        """Pick the scores that validation logs."""
        numbers = scores.numbers(self.metric)
        if missing := [key for key in self.logged_keys if key not in numbers]:
            raise UserError(f"{type(self).__name__} names the score {missing[0]!r}, and Scores.others has no such key")
        return {key: float(numbers[key]) for key in self.logged_keys}


class Presenter(ABC):
    """How users get detections: as rows, in a video and in further files."""

    record: Any  # the NamedTuple class of a row
    one_box_per_frame = False
    trail = 0  # the earlier frames whose detections `draw` wants

    @abstractmethod
    def records(
        self, frame: int, time: float, detections: Detections, size: tuple[int, int], threshold: float
    ) -> Sequence[Any]:
        """Turn one frame's detections into rows, in pixels of a frame of this width and height."""

    def draw(  # noqa: B027 (a task need not draw)
        self, canvas: "Canvas", recent: Sequence[Detections], threshold: float, target: Tensor | None = None
    ) -> None:
        """Draw the last of the recent detections on its frame, and the target if it is given."""

    def files(self) -> dict[str, Opener]:
        """Return, by file name, the writers that `predict` runs beside its rows."""
        return {}


class Task:
    """What is asked of a frame. A subclass sets the four parts that have no default, and reads its labels.

    If some of its arguments or its head's follow from the labels, such as the classes, it adds the classmethod
    `settings_for(clips: Sequence[Annotations])`, which returns them as a dict.
    """

    criterion: Criterion
    decoder: Decoder
    evaluator: Evaluator
    presenter: Presenter
    tracker = Tracker()
    head: type[Head] = Head  # the class that its heads derive from
    label_kinds: tuple[str, ...] = ("box",)  # those of LABEL_KINDS that it can learn from

    def targets(self, clips: Sequence[Annotations]) -> list[Tensor]:
        """Return a tensor [frames, ...] for each clip.

        Unless the labels are classes, each row starts with a box, which augmentation moves, or with NaN for none.
        """
        return [clip.single() for clip in clips]

    def has_target(self, targets: Tensor) -> Tensor:
        """Tell for each of the frames whether it has a target that counts."""
        return ~targets.isnan().unsqueeze(-1).flatten(1).all(1)

    def boxes(self, targets: Tensor) -> Tensor:
        """Return the boxes [K, 4] of the targets that count."""
        return targets[self.has_target(targets)][:, :4] if self.has_boxes else targets.new_zeros(0, 4)

    def notes(self, clips: Sequence[Annotations]) -> list[str]:
        """Return what the user should know about how these labels are read."""
        return []

    @property
    def has_boxes(self) -> bool:
        """Whether its targets have a place in the frame."""
        return "class" not in self.label_kinds

    def check(self) -> None:
        """Raise an error that names all that this task lacks."""
        parts = (Criterion, Decoder, Evaluator, Presenter, Tracker)
        faults = [
            f"self.{part.__name__.lower()} must be a scnn.tasks.{part.__name__}"
            for part in parts
            if not isinstance(getattr(self, part.__name__.lower(), None), part)
        ]
        if not faults and not isinstance(getattr(self.evaluator, "metric", None), Metric):
            faults.append("its evaluator's metric must be a scnn.tasks.Metric")
        if not faults and not hasattr(getattr(self.presenter, "record", None), "_fields"):
            faults.append("its presenter's record must be a NamedTuple class")
        if not set(self.label_kinds) <= set(LABEL_KINDS):
            faults.append(f"label_kinds must be a tuple of {', '.join(LABEL_KINDS)}")
        if not self.has_boxes and type(self).targets is Task.targets:
            faults.append("it needs a method `targets`, since its labels are no boxes")
        members = [name for part in parts for name in vars(part) if not name.startswith("_")]
        faults += [f"`{name}` belongs to one of its parts" for name in dict.fromkeys(members) if hasattr(self, name)]
        if faults:
            raise UserError(f"the task {type(self).__name__} is not complete: {'; '.join(faults)}")


def confidence_text(confidence: float) -> str:
    """Write a confidence to four decimals. It never rounds to 0 or 1, which would make the row a label's.

    >>> confidence_text(0.25), confidence_text(0.99999)
    ('0.2500', '0.9999')
    """
    return f"{min(max(confidence, 0.0001), 0.9999):.4f}"
