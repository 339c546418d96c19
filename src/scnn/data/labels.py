"""Text files with one box a frame."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from scnn.data.clip import Problems
from scnn.errors import UserError

LARGEST_LABEL_FILE = 64 * 2**20
LARGEST_COORDINATE = 1e6
MOST_PROBLEMS = 1000
HIDDEN = (math.nan,) * 4
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)

SPELLINGS = {
    "frame": "frame frameid frameno framenumber frameindex frameidx",
    "x": "x left xmin x1",
    "y": "y top ymin y1",
    "w": "w width",
    "h": "h height",
    "right": "right xmax x2",
    "bottom": "bottom ymax y2",
    "lost": "lost islost absent hidden",
    "visible": "visible",
}
COLUMN_OF = {spelling: column for column, spellings in SPELLINGS.items() for spelling in spellings.split()}
# Files without a header, by their count of numbers: plain boxes, TLP, and VOT's polygons.
POSITIONAL = {4: ["x", "y", "w", "h"], 6: ["frame", "x", "y", "w", "h", "lost"], 8: [f"corner{i}" for i in range(8)]}

Box = tuple[float, ...]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > LARGEST_LABEL_FILE:
                raise UserError(f"{path}: over the limit of {LARGEST_LABEL_FILE >> 20} MiB for a label file")
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_flags(path: Path) -> np.ndarray:
    """One whole number a frame, as in GOT-10k's and LaSOT's absence files."""
    values = re.findall(r"[^,\s]+", read_text(path))
    for index, value in enumerate(values):
        if not re.fullmatch(r"[0-9]{1,3}", value):
            raise UserError(f"{path}, entry {index + 1}: {value[:20]!r} is not a flag")
    return np.array(values, dtype=int)


def read_boxes(path: Path, hidden: np.ndarray | None = None) -> np.ndarray:
    """[n, 4] boxes as x, y, w, h, with NaN for a hidden target. Rows marked in `hidden` may hold any numbers."""
    lines = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip(' \t,;"\x1a')]
    columns, lines = _columns(path, lines)
    boxes: list[Box] = []
    frames: dict[float, int] = {}
    problems = []
    for index, (number, line) in enumerate(lines):
        try:
            row = _row(split_fields(line), columns)
            boxes.append(HIDDEN if hidden is not None and index < len(hidden) and hidden[index] else _box(row))
            if "frame" in row:
                if not row["frame"].is_integer():
                    raise UserError("its frame number is not a whole number")
                if frames.setdefault(row["frame"], number) != number:
                    raise UserError(
                        f"frame {row['frame']:.0f} is also on line {frames[row['frame']]}; "
                        "several objects in one frame are not supported"
                    )
        except UserError as error:
            problems.append(f"{path}, line {number}: {error}: {line.strip()[:60]!r}")
            if len(problems) == MOST_PROBLEMS:
                break
    if problems:
        raise Problems(problems)
    table = np.array(boxes, dtype=float).reshape(-1, 4)
    return table[_frame_order(path, frames)] if frames else table


def split_fields(line: str) -> list[str]:
    """
    >>> split_fields("1,5; 2; 3; 4"), split_fields("1 2,3\\t4")
    (['1,5', '2', '3', '4'], ['1', '2', '3', '4'])
    """
    line = line[:10_000]
    for delimiter in ";\t,|":
        if line.count(delimiter) >= 3:
            fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if len(fields) >= 4:
                return fields
    return re.findall(r"[^,;\s]+", line)


def _is_data(line: str) -> bool:
    return any(NUMBER.fullmatch(field.lower()) or field.lower() == "nan" for field in split_fields(line)[:1])


def _columns(path: Path, lines: list[tuple[int, str]]) -> tuple[list[str] | None, list[tuple[int, str]]]:
    """The header's columns, if there is one, and the lines after it. A title may stand above the header."""
    for index, (number, line) in enumerate(lines[:10]):
        names = [re.sub(r"\(.*\)|[^a-z0-9]", "", field.lower()) for field in split_fields(line.lstrip("#% "))]
        columns = [COLUMN_OF.get(name, "") for name in names]
        known = [column for column in columns if column]
        if {"x", "y"} <= set(known) and ({"w", "h"} <= set(known) or {"right", "bottom"} <= set(known)):
            if "x4" in names:
                return None, lines[index + 1 :]
            if len(set(known)) < len(known):
                raise UserError(f"{path}, line {number}: the header names a column twice; only one object is supported")
            return columns, lines[index + 1 :]
        if _is_data(line):
            break
    if lines and not any(character.isdigit() for character in lines[0][1]) and not _is_data(lines[0][1]):
        raise UserError(
            f"{path}, line {lines[0][0]}: {lines[0][1].strip()[:60]!r} is neither a box nor a header with the columns "
            "x, y, w, h or xmin, ymin, xmax, ymax"
        )
    return None, lines


def _row(fields: list[str], columns: list[str] | None) -> dict[str, float]:
    while fields and not fields[-1] and len(fields) > len(columns or POSITIONAL[4]):
        fields.pop()
    if columns is None:
        if [field.lower() for field in fields] == ["nan"]:
            fields = fields * 4
        columns = POSITIONAL.get(len(fields))
        if columns is None:
            raise UserError(
                f"not one box: {len(fields)} fields, where 4 (x,y,w,h), 6 (TLP) or 8 (a polygon) are expected"
            )
    if len(fields) > len(columns) or any(columns[len(fields) :]):
        raise UserError(f"{len(fields)} fields under a header of {len(columns)}")
    return {column: _number(field) for column, field in zip(columns, fields, strict=False) if column}


def _number(field: str) -> float:
    text = {"true": "1", "false": "0"}.get(field.lower(), field.lower())
    if text in MISSING:
        return math.nan
    if re.fullmatch(r"-?[1-9],\d{3}", text):
        raise UserError(f"{field} may be a decimal or a thousand; write it without the comma")
    if not NUMBER.fullmatch(text) or abs(value := float(text.replace(",", "."))) > LARGEST_COORDINATE * 1000:
        raise UserError(f"not a box: {field[:20]!r} is not a number")
    return value


def _box(row: dict[str, float]) -> Box:
    if row.get("lost", 0) not in (0, 1):
        raise UserError("not a box: the 'lost' column (the last of 6) must be 0 or 1")
    values = [value for column, value in row.items() if column not in ("frame", "lost", "visible")]
    if row.get("lost") or row.get("visible") == 0 or all(map(math.isnan, values)) or not any(values):
        return HIDDEN
    if any(map(math.isnan, values)):
        raise UserError("not a box: some of its numbers are missing")
    if "corner0" in row:
        return _enclosing(values)
    if "w" in row and "h" in row:
        return checked_box(row["x"], row["y"], row["w"], row["h"])
    return checked_box(row["x"], row["y"], row["right"] - row["x"], row["bottom"] - row["y"])


def _enclosing(values: list[float]) -> Box:
    xs, ys = values[0::2], values[1::2]
    edges = [(xs[i] - xs[i - 1], ys[i] - ys[i - 1]) for i in range(4)]
    longest = max(math.hypot(*edge) for edge in edges)
    # VOT's polygons are rotated rectangles. Two boxes, or four numbers with decimal commas, are not.
    if any(math.hypot(edges[i][0] + edges[i + 2][0], edges[i][1] + edges[i + 2][1]) > 1 + longest / 2 for i in (0, 1)):
        raise UserError("its 8 numbers are not a rectangle's corners; several objects in one frame are not supported")
    return checked_box(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))


def checked_box(x: float, y: float, width: float, height: float) -> Box:
    if width < 0 or height < 0:
        raise UserError("the box has a negative size")
    if not all(abs(value) <= LARGEST_COORDINATE for value in (x, y, width, height)):
        raise UserError("not a box: its numbers are not pixel positions")
    return (x, y, width, height) if width and height else HIDDEN


def _frame_order(path: Path, frames: dict[float, int]) -> np.ndarray:
    numbers = sorted(frames)
    first = 0 if numbers[0] <= 0 else 1
    for expected, found in enumerate(numbers, first):
        if found != expected:
            raise UserError(
                f"{path}, line {frames[found]}: frame {found:.0f} where frame {expected} is due. "
                "Every frame needs a row; write NaN for a hidden target"
            )
    return np.argsort(list(frames))
