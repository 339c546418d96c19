"""One table for all labels, whatever format they came in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from scnn.errors import UserError
from scnn.video.frames import natural_key

LARGEST_COORDINATE = 1e6
SHOWN_OBJECTS = 12
Box = tuple[float, ...]  # x, y, w, h in pixels. A point has no width or height
NO_BOX = (math.nan,) * 4  # of a row that gives its whole frame a class


class Shape(NamedTuple):
    """What a reader may need to know of the footage."""

    frames: int
    width: int
    height: int
    images: tuple[str, ...] = ()
    frame_rate: float | None = None  # of a video
    times: Sequence[float] = ()  # of its frames, in seconds
    # These are the user's `data.*` keys.
    first_frame: int | None = None
    format: str | None = None
    label_every: float | None = None

    def scaled(self, box: Box, width: float, height: float) -> Box:
        """Scale a box that was drawn on a frame of another size, such as a smaller copy of the footage."""
        if not (width > 0 and height > 0):
            return box
        if width != height and (width, height) == (self.height, self.width):
            raise UserError(f"it was labelled at {width:g}x{height:g}, and the frames are turned the other way")
        across, down = self.width / width, self.height / height
        return box[0] * across, box[1] * down, box[2] * across, box[3] * down


class Row(NamedTuple):
    """One object in one frame."""

    frame: int
    box: Box
    id: str = ""
    label: str = ""
    ignored: bool = False  # it counts neither for nor against


def checked_box(x: float, y: float, width: float, height: float) -> Box | None:
    """Return the box, or None for a hidden target, which has no area or is written with negative numbers."""
    if not all(abs(value) <= LARGEST_COORDINATE for value in (x, y, width, height)):
        raise UserError("not a box: its numbers are not pixel positions")
    if min(width, height) < 0 < max(width, height):
        raise UserError("the box has a negative size")
    return (x, y, width, height) if width > 0 and height > 0 else None


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Box | None:
    """Return the box around some points."""
    return checked_box(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))


def turned(box: Box, degrees: float, pivot: tuple[float, float]) -> Box | None:
    """Return the box around one that is turned clockwise about a pivot."""
    x, y, w, h = box
    if not degrees:
        return checked_box(x, y, w, h)
    turn, centre = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))), complex(*pivot)
    corners = [(complex(a, b) - centre) * turn + centre for a in (x, x + w) for b in (y, y + h)]
    return enclosing([corner.real for corner in corners], [corner.imag for corner in corners])


@dataclass(frozen=True)
class Labels:
    """A row for each visible object. A labelled frame without one is `hidden`, and the others are `unlabelled`."""

    labelled: np.ndarray  # [frames]
    frame: np.ndarray  # [rows], from 0
    box: np.ndarray  # [rows, 4]
    id: np.ndarray
    label: np.ndarray
    ignored: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Row], count: int, labelled: Iterable[int] | None = None) -> "Labels":
        """Make the table for `count` frames. Without `labelled`, every frame counts as labelled.

        A row that is given twice counts once.
        """
        ordered = sorted(dict.fromkeys(rows), key=lambda row: row.frame)
        seen = list(range(count) if labelled is None else labelled)
        frames = [row.frame for row in ordered]
        if (stray := next((frame for frame in frames + seen if not 0 <= frame < count), None)) is not None:
            raise UserError(f"it labels frame {stray}, counted from 0, and the footage has {count} frames")
        known = np.zeros(count, bool)
        known[frames + seen] = True
        boxes = np.array([row.box for row in ordered], float).reshape(-1, 4)
        ids, names = (np.array([str(row[column])[:200] for row in ordered], str) for column in (2, 3))
        return cls(known, np.array(frames, int), boxes, ids, names, np.array([row.ignored for row in ordered], bool))

    @classmethod
    def of_boxes(cls, boxes: np.ndarray) -> "Labels":
        """Make the table from boxes [frames, 4], with NaN where the target is hidden."""
        if boxes.shape[1:] != (4,):
            raise UserError(f"its boxes are {list(boxes.shape)}, not [frames, 4]")
        shown = ((frame, checked_box(*box)) for frame, box in enumerate(boxes) if not np.isnan(box).any())
        return cls.of((Row(frame, box) for frame, box in shown if box), len(boxes))

    def rows(self) -> list[Row]:
        """Return the table's rows."""
        boxes = map(tuple, self.box.tolist())
        return list(map(Row, self.frame.tolist(), boxes, self.id.tolist(), self.label.tolist(), self.ignored.tolist()))

    def where(self, kept: np.ndarray) -> "Labels":
        """Keep the rows that a mask or an index picks."""
        return Labels(self.labelled, *(getattr(self, column.name)[kept] for column in fields(self)[1:]))

    @property
    def counted(self) -> "Labels":
        """The rows that are not ignored."""
        return self.where(~self.ignored)

    @property
    def has_several(self) -> bool:
        """Whether a frame has more than one object."""
        return bool((np.diff(self.counted.frame) == 0).any())

    @property
    def has_classes(self) -> bool:
        """Whether a row gives its whole frame a class, and has no box."""
        return bool(np.isnan(self.box).any())

    @property
    def has_points(self) -> bool:
        """Whether a row has a place and no size."""
        return bool((self.box[:, 2:] == 0).all(1).any())

    def single(self) -> tuple[np.ndarray, np.ndarray]:
        """Return one box a frame, NaN for none, and which frames count: not those with ignored rows alone."""
        boxes, known, counted = np.full((len(self.labelled), 4), np.nan), self.labelled.copy(), self.counted
        known[self.frame] = False
        boxes[counted.frame], known[counted.frame] = counted.box, True
        return boxes, known


def list_objects(tables: Iterable[Labels]) -> str:
    """Say what `data.label=` and `data.id=` can pick."""
    counted = [table.counted for table in tables]
    choices = []
    for key in ("label", "id"):
        names = {name for table in counted for name in getattr(table, key).tolist()} - {""}
        ordered = sorted(names, key=natural_key)
        more = f" and {len(names) - SHOWN_OBJECTS} more" if len(names) > SHOWN_OBJECTS else ""
        if names:
            choices.append(f"data.{key}= one of {', '.join(ordered[:SHOWN_OBJECTS])}{more}")
    return ", or ".join(choices) or "an id or a label column in the labels"
