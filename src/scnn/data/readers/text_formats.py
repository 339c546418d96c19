"""Which format a text file of labels has, and its reading in that format."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scnn.data.labels import Labels, Shape
from scnn.data.readers import kitti, mot
from scnn.data.readers.columns import Line, header_of, split_fields
from scnn.data.readers.files import read_text, reading
from scnn.data.readers.rows import read_table
from scnn.errors import UserError

# A header may start with a # too, and so do a spreadsheet's errors, such as #N/A, #REF! and #NAME?.
COMMENT = re.compile(r'"?sep=.?"?[,;\t]*|\s*#(?!n/a|[a-z/0]+[!?]|.*\bx).*', re.IGNORECASE)
BYTES_A_FRAME = 64 * 2**10
SAMPLED_ROWS = 200  # that tell the format

# The formats of many objects without a header, each with the test for its rows and its reader.
TRACK_FORMATS = {
    "kitti": (kitti.is_kitti, kitti.read_kitti),
    "visdrone": (mot.is_visdrone, mot.read_visdrone),
    "mot": (mot.is_mot, mot.read_mot),
}
TEXT_FORMATS = (*TRACK_FORMATS, "xywh", "xyxy")


def guess_format(path: Path, lines: Sequence[Line]) -> str | None:
    """Name the format of lines without a header, or give None for a plain table."""
    rows = [split_fields(text) for _, text in lines[:SAMPLED_ROWS]]
    return next((name for name, (fits, _) in TRACK_FORMATS.items() if rows and fits(path, rows)), None)


def read_rows(path: Path, shape: Shape, hidden: np.ndarray | None = None, classes: Sequence[str] = ()) -> Labels:
    """Read a text file of labels for footage of this shape. `classes` names the classes of MOT rows.

    Rows marked in `hidden` may hold any numbers, and in a set with such flags any negative size is hidden too.
    """
    if path.is_file() and path.stat().st_size > BYTES_A_FRAME * (shape.frames + 1):
        raise UserError(f"{path}: too large for {shape.frames} frames; the limit is {BYTES_A_FRAME >> 10} KiB a frame")
    lines = [
        (number, text)
        for number, text in enumerate(read_text(path).splitlines(), 1)
        if text.strip(' "\x1a') and not COMMENT.fullmatch(text)
    ]
    with reading(path, "labels"):
        columns, data = header_of([(number, text) for number, text in lines if text.strip(' \t,;"')])
        if columns is None and (name := shape.format or guess_format(path, data)) in TRACK_FORMATS:
            return TRACK_FORMATS[name][1](path, data, shape, classes)
        return read_table(path, lines, shape, hidden)
