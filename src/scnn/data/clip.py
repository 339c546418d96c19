"""A labelled sequence, first as it is found on disk and then as it is read."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from scnn.data.labels import Labels, Shape
from scnn.errors import UserError
from scnn.tasks import Annotations
from scnn.video.decoding import read_video
from scnn.video.frames import Frame, read_arrays, read_images

SHOWN_PROBLEMS = 20
Item = TypeVar("Item")


class Problems(UserError):
    """Several faults, found in one pass."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = problems
        hidden = len(problems) - SHOWN_PROBLEMS
        more = [f"... and {hidden} more; scnn inspect lists them all"] if hidden > 0 else []
        super().__init__("\n".join(problems[:SHOWN_PROBLEMS] + more))


def problems_of(error: UserError) -> list[str]:
    """List an error's faults one by one."""
    return error.problems if isinstance(error, Problems) else [str(error)]


def video_of(sequence: str) -> str:
    """Return the name of the video that a sequence is a part of.

    >>> video_of("car/car16_2"), video_of("flight_2")
    ('car/car16', 'flight_2')
    """
    part = re.fullmatch(r"(.*[^\W\d_]\d+)_\d{1,2}", sequence)
    return part[1] if part else sequence


@dataclass(frozen=True)
class Entry:
    """What a dataset says of one sequence before it is read."""

    name: str
    source: Path  # a video file, a folder of `images`, or the file that `read_frames` reads
    read_boxes: Callable[[], np.ndarray] | None = None  # [n, 4] as x, y, w, h in pixels; NaN for a hidden target
    label_files: tuple[str, ...] = ()  # what its labels are read from, so that a change in them is noticed
    category: str = "all"
    video: str = ""  # the sequences of one video share a timeline; by default each is a video of its own
    images: tuple[str, ...] = ()
    read_frames: Callable[[], Iterable[np.ndarray]] | None = None  # uint8 RGB [H, W, 3], for other kinds of footage
    start: int | None = 0  # its first frame's place on the timeline; None follows the part before
    numbers: tuple[int, ...] = ()  # frame numbers, where they skip
    frame_rate: float = 30.0  # a video file has its own times
    read_labels: Callable[[Shape], Labels] | None = None  # in place of `read_boxes`, for all that a table can say
    split: int | None = None  # its place among the splits, where the dataset or a list gives it
    sizes_vary: bool = False  # whether its images may differ in size

    def __post_init__(self) -> None:
        object.__setattr__(self, "video", self.video or self.name)
        object.__setattr__(self, "source", Path(self.source))

    @property
    def files(self) -> list[str]:
        """The paths of its footage."""
        return [f"{self.source}/{name}" for name in self.images] or [str(self.source)]

    def frames(self) -> Iterator[Frame]:
        """Read its frames in order."""
        if self.read_frames is not None:
            return read_arrays(self.read_frames(), self.frame_rate)
        if self.images:
            return read_images([self.source / name for name in self.images], self.frame_rate)
        return read_video(self.source)


class Listing(NamedTuple):
    """The sequences that a dataset holds, and what is wrong with it."""

    entries: list[Entry]
    problems: list[str]  # these stop a run
    notes: list[str]  # these are said, and the run goes on


@dataclass(frozen=True)
class Clip:
    """A sequence whose labels and times have been read."""

    entry: Entry
    labels: Labels
    times: np.ndarray  # [n] in seconds
    size: tuple[int, int]  # width, height
    start: int
    fingerprint: str  # of frames and labels, for a run's identity
    footage_fingerprint: str  # of its files' names, sizes and times, for caches
    content: str = ""  # the same for a copy of its footage
    sizes: np.ndarray | None = None  # [n, 2], where they vary
    step: float = 1.0  # between its frames on the timeline, which is not 1 for a copy at another frame rate
    read_thumbnails: Callable[[], np.ndarray] = lambda: np.zeros(0)  # uint8 [n, side, side]

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def boxes(self) -> np.ndarray:
        """The one target as x, y, w, h in pixels [n, 4], with NaN where it is hidden or the frame is unlabelled."""
        return self.labels.single()[0]

    @cached_property
    def labelled(self) -> np.ndarray:
        """Which frames [n] count in a loss or a score."""
        return self.labels.single()[1]

    @property
    def frame_rate(self) -> float:
        """Its median count of frames a second."""
        steps = np.diff(self.times)
        return round(1 / float(np.median(steps)), 2) if len(steps) and np.median(steps) > 0 else self.entry.frame_rate

    @cached_property
    def annotations(self) -> Annotations:
        """Its labels as a task reads them, in fractions of the frame."""
        labels = self.labels
        centred = np.concatenate([labels.box[:, :2] + labels.box[:, 2:] / 2, labels.box[:, 2:]], 1)
        sizes = np.tile(self.size if self.sizes is None else self.sizes[labels.frame], 2)
        return Annotations(len(self), labels.frame, centred / sizes, labels.label, labels.ignored)

    def targets(self) -> np.ndarray:
        """Return the one target's centre and size [n, 4], in fractions of the frame."""
        return self.annotations.single().numpy()


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Take up to `count` items, from the first to the last."""
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int)) if items]
