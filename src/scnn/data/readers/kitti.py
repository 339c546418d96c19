"""KITTI tracking: `frame id class`, three numbers, and then a box's edges. Frames count from 0."""

from collections.abc import Sequence
from pathlib import Path

from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.columns import Line, each_line, number, split_fields
from scnn.data.readers.numbering import on_their_frames
from scnn.errors import UserError

COLUMNS = 17  # a tracker's results have a confidence after these
FRAME_RATE = 10.0


def is_kitti(_path: Path, rows: list[list[str]]) -> bool:
    """Tell its rows by their length, and by the word after two numbers."""
    return len(rows[0]) in (COLUMNS, COLUMNS + 1) and rows[0][0].isdigit() and rows[0][2][:1].isalpha()


def read_kitti(path: Path, lines: list[Line], shape: Shape, _classes: Sequence[str]) -> Labels:
    """Read the rows. `DontCare` marks a region that is ignored."""
    rows = [row for row in each_line(path, lines, _row) if row]
    return Labels.of(on_their_frames(rows, shape, first=0), shape.frames)


def _row(line: str) -> Row | None:
    fields = split_fields(line)
    if len(fields) not in (COLUMNS, COLUMNS + 1) or not number(fields[0]).is_integer():
        raise UserError(f"a row of KITTI tracking has {COLUMNS} fields, and starts with a frame, an id and a class")
    left, top, right, bottom = map(number, fields[6:10])
    box, is_region = checked_box(left, top, right - left, bottom - top), fields[2].lower() == "dontcare"
    return Row(int(number(fields[0])), box, "" if is_region else fields[1], fields[2], is_region) if box else None
