"""MOTChallenge's rows: `frame,id,x,y,w,h,counts,...`, with frames from 1. A frame without a row has no object."""

import re
from collections.abc import Sequence
from pathlib import Path

from scnn.data.clip import Problems
from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.columns import Line, number, refuse_grouped_thousands, split_fields
from scnn.errors import UserError

SAMPLED_ROWS = 200  # that tell MOT from other tables
CLASSES = (
    "pedestrian,person on vehicle,car,bicycle,motorbike,non-motorised vehicle,static person,distractor,occluder,"
    "occluder on the ground,full occluder,reflection,crowd"
)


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


def read_mot(path: Path, lines: list[Line], shape: Shape, classes: Sequence[str]) -> Labels:
    """Read MOT's rows. Of nine numbers the eighth is a class, which `classes` names from 1, or else MOT16 does."""
    rows, cells, problems = [], [], []
    names, columns = dict(enumerate(classes or CLASSES.split(","), 1)), len(_fields(lines[0][1]))
    # UAVDT's last two numbers are codes for the view and for occlusion, where MOT16 has a class and a share.
    has_class = columns in (8, 9) and not path.name.endswith("_gt.txt")
    for line_number, line in lines:
        try:
            values = [number(field) for field in _fields(line)]
            whole_numbers = values[:2] + values[7:8] if has_class else values[:2]
            if len(values) != columns or not all(value.is_integer() for value in whole_numbers):
                raise UserError(f"a row of MOT has {columns} numbers here, and starts with a frame and an id")
            cells += [(line_number, cell) for cell in _fields(line)[2:6]]
            kind = values[7] if has_class else -1
            label = "" if kind == -1 else names.get(int(kind), f"{kind:g}")
            if box := checked_box(*values[2:6]):
                frame = int(values[0]) - (1 if shape.first_frame is None else shape.first_frame)
                track = "" if values[1] == -1 else f"{values[1]:.0f}"
                rows.append(Row(frame, box, track, label, ignored=values[6:7] == [0]))
        except UserError as error:
            problems.append(f"{path}, line {line_number}: {error}: {line.strip()[:60]!r}")
            if len(problems) == 100:
                break
    if problems:
        raise Problems(problems)
    refuse_grouped_thousands(cells)
    return Labels.of(rows, shape.frames)
