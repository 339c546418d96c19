"""MOTChallenge's rows, `frame,id,x,y,w,h,counts,...`, and VisDrone's. Frames count from 1.

A frame without a row has no object.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.columns import Line, each_line, number, refuse_grouped_thousands, split_fields
from scnn.data.readers.numbering import on_their_frames
from scnn.errors import UserError

CLASSES = (
    "pedestrian,person on vehicle,car,bicycle,motorbike,non-motorised vehicle,static person,distractor,occluder,"
    "occluder on the ground,full occluder,reflection,crowd"
)
VISDRONE_CLASSES = "ignored region,pedestrian,people,bicycle,car,van,truck,tricycle,awning-tricycle,bus,motor,others"
VISDRONE_IGNORED = ("ignored region", "others")
LIKELY_STEPS = range(2, 11)  # between the labelled frames of a video
LEAST_FRAMES_FOR_A_STEP = 6  # fewer labelled frames fit some step by chance


def _fields(line: str) -> list[str]:
    return split_fields(line.rstrip(",;\t "))


def is_mot(path: Path, rows: list[list[str]]) -> bool:
    """Tell MOT's rows from others. Six numbers may also end in TLP's flag or a confidence, and eight be a polygon."""
    rows = [[field for field in row if field] for row in rows]
    for row in rows[:2]:
        starts_with_frame_and_id = all(re.fullmatch(r"-?\d+(\.0+)?", field) for field in row[:2])
        if not (len(row) == len(rows[0]) > 5 and starts_with_frame_and_id):
            return False
    if len(rows[0]) == 6:
        return not any(re.fullmatch(r"[01]([.,]\d*)?|true|false", row[-1].lower()) for row in rows if row)
    return len(rows[0]) in (7, 9, 10) or (len(rows[0]) == 8 and path.parent.name == "gt")


def is_visdrone(path: Path, rows: list[list[str]]) -> bool:
    """Its rows end in a class and two small codes, where MOT's have a place in the world, or -1."""
    endings = [",".join(re.sub(r"[.,]0+$", "", field) for field in row[7:] if field) for row in rows]
    fit = sum(bool(re.fullmatch(r"(\d|1[01]),[012],[012]", ending)) for ending in endings)
    return is_mot(path, rows) and 2 * fit > len(rows) and set(endings) != {"0,0,0"}


def read_mot(path: Path, lines: list[Line], shape: Shape, classes: Sequence[str]) -> Labels:
    """Read MOT's rows. Of nine numbers the eighth is a class, which `classes` names from 1, or else MOT16 does."""
    # UAVDT's last two numbers are codes for the view and for occlusion, where MOT16 has a class and a share.
    has_class = bool(lines) and len(_fields(lines[0][1])) in (8, 9) and not path.stem.endswith(("_gt", "_ignore"))
    names = dict(enumerate(classes or CLASSES.split(","), 1)) if has_class else None
    return _placed(_rows(path, lines, names), shape)


def read_visdrone(path: Path, lines: list[Line], shape: Shape, _classes: Sequence[str]) -> Labels:
    """Read VisDrone's rows. Its benchmark ignores two of its classes."""
    rows = _rows(path, lines, dict(enumerate(VISDRONE_CLASSES.split(","))))
    return _placed([row._replace(ignored=row.ignored or row.label in VISDRONE_IGNORED) for row in rows], shape)


def _rows(path: Path, lines: list[Line], names: dict[int, str] | None) -> list[Row]:
    """Parse the rows, whose frames are still the file's numbers. With `names`, the eighth number is a class."""
    columns = max(len(_fields(lines[0][1])), 8 if names else 6) if lines else 0

    def parse(line: str) -> Row | None:
        values = [number(field) for field in _fields(line)]
        whole_numbers = values[:2] + values[7:8] if names else values[:2]
        if len(values) != columns or not all(value.is_integer() for value in whole_numbers):
            raise UserError(f"a row of MOT has {columns} numbers here, and starts with a frame and an id")
        label = names.get(int(values[7]), f"{values[7]:g}") if names and values[7] != -1 else ""
        track, box = "" if values[1] == -1 else f"{values[1]:.0f}", checked_box(*values[2:6])
        return Row(int(values[0]), box, track, label, ignored=values[6:7] == [0]) if box else None

    rows = each_line(path, lines, parse)
    refuse_grouped_thousands([(line_number, cell) for line_number, line in lines for cell in _fields(line)[2:6]])
    return [row for row in rows if row]


def _placed(rows: list[Row], shape: Shape) -> Labels:
    rows = on_their_frames(rows, shape, first=1)
    step = shape.label_every
    if step is None and not shape.images:
        _refuse_a_lower_rate(max((row.frame + 1 for row in rows), default=0), shape)
    if step in (None, 1):
        return Labels.of(rows, shape.frames)
    labelled = [frame for count in range(shape.frames) if (frame := round(count * step)) < shape.frames]
    return Labels.of((row._replace(frame=round(row.frame * step)) for row in rows), shape.frames, labelled)


def _refuse_a_lower_rate(labelled: int, shape: Shape) -> None:
    """Rows that end at just a half or a third of a video were probably made on its frames at a lower rate."""
    for step in LIKELY_STEPS if labelled >= LEAST_FRAMES_FOR_A_STEP else ():
        if labelled in (shape.frames // step, math.ceil(shape.frames / step)):
            raise UserError(
                f"its rows end at frame {labelled} of {shape.frames}. If they were made on one frame in {step}, "
                f"pass data.label_every={step}; if the objects leave there, pass data.label_every=1"
            )
