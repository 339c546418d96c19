"""Telling a detector's output from labels: its rows have confidences other than 0 and 1."""

from contextlib import suppress
from pathlib import Path

from scnn.data.readers import kitti
from scnn.data.readers.columns import Line, header_of, number, split_fields
from scnn.data.readers.files import read_text
from scnn.data.readers.text_formats import SAMPLED_ROWS, guess_format
from scnn.errors import UserError

FLAGS = (0, 1, -1)  # MOT writes -1 where it has no value
CONFIDENCE_COLUMNS = {"mot": 6, "visdrone": 6, "kitti": kitti.COLUMNS}
LAST_OF_SIX = 5  # as in YOLO's `class cx cy w h confidence`


def is_confidence(value: object) -> bool:
    """Tell whether a cell holds a number that no label would have.

    >>> [is_confidence(cell) for cell in ("0,87", "87%", "1.0", "-1", "", "high")]
    [True, True, False, False, False, False]
    """
    with suppress(UserError):
        parsed = number(str(value).rstrip("% "))
        return parsed == parsed and parsed not in FLAGS
    return False


def is_detector_output(path: Path) -> bool:
    """Tell whether any row of a text table has a confidence. A file that cannot be read is left to its reader."""
    try:
        lines = [(at, line) for at, line in enumerate(read_text(path).splitlines(), 1) if line.strip(' \t,;"')]
        columns, data = header_of([(at, line) for at, line in lines if not line.startswith("sep=")])
    except UserError:
        return False
    if columns and "confidence" in columns and not data:  # a detector that found nothing
        return True
    places = _confidence_columns(path, columns, data)
    rows = (split_fields(line, min(4, len(columns or "xywh"))) for _, line in data) if places else ()
    return any(map(is_confidence, {row[place] for row in rows for place in places if place < len(row)}))


def _confidence_columns(path: Path, columns: list[str] | None, data: list[Line]) -> list[int]:
    if columns is not None:
        return [place for place, column in enumerate(columns) if column in ("confidence", "counts")]
    if name := guess_format(path, data):
        return [CONFIDENCE_COLUMNS[name]]
    first_rows = (split_fields(line) for _, line in data[:SAMPLED_ROWS])
    if any(len(row) == LAST_OF_SIX + 1 and row[-1].startswith(("0.", "0,")) for row in first_rows):
        return [LAST_OF_SIX]
    return []
