"""Text tables: a box, a polygon, a mask or a point on each row, by position, frame number or file name."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from scnn.data.labels import NO_BOX, Box, Labels, Row, Shape, checked_box
from scnn.data.readers import vot
from scnn.data.readers.columns import (
    MOST_PROBLEMS,
    TEXT_COLUMNS,
    Line,
    each_line,
    header_of,
    is_class_table,
    number,
    refuse_grouped_thousands,
    split_fields,
)
from scnn.data.readers.files import read_text
from scnn.data.readers.numbering import frames_for
from scnn.errors import UserError

HIDING_FLAGS = ("lost", "outside", "covered")
CORNERS = ["x", "y", "right", "bottom"]
LEAST_BOXES = 6  # that show whether numbers are corners
# Files without a header, by their count of numbers: plain boxes, TLP, and VOT's polygons.
POSITIONAL = {4: ["x", "y", "w", "h"], 6: ["frame", "x", "y", "w", "h", "lost"], 8: [f"corner{i}" for i in range(8)]}
GEOMETRY = ("x", "y", "centre_x", "centre_y", "w", "h", "right", "bottom", *POSITIONAL[8])


class Parsed(NamedTuple):
    """One row of a table: its line's number, its cells by column, and its box unless the target is hidden."""

    line: int
    values: dict[str, Any]
    box: Box | None


def read_flags(path: Path) -> np.ndarray:
    """Read one whole number a frame, as in GOT-10k's and LaSOT's absence files."""
    values = re.findall(r"[^,\s]+", read_text(path))
    for index, value in enumerate(values):
        if not re.fullmatch(r"[0-9]{1,3}", value):
            raise UserError(f"{path}, entry {index + 1}: {value[:20]!r} is not a flag")
    return np.array(values, dtype=int)


def read_table(path: Path, lines: list[Line], shape: Shape, hidden: np.ndarray | None) -> Labels:
    """Read a table's lines, which may start with titles and a header."""
    filled = [(number, text) for number, text in lines if text.strip(' \t,;"')]
    columns, data = header_of(filled)
    if not {"frame", "file"} & set(columns or ()) and len(data) != shape.frames:
        heading = filled[: len(filled) - len(data)]
        data = _with_empty_rows(data, [line for line in lines if not heading or line > heading[-1]], shape.frames)
    parsed = _parse(path, data, CORNERS if columns is None and shape.format == "xyxy" else columns, hidden)
    if columns is None and shape.format is None:
        _refuse_corners([row.box for row in parsed if row.box and list(row.values) == POSITIONAL[4]], shape)
    return _placed(parsed, shape)


def _refuse_corners(boxes: list[Box], shape: Shape) -> None:
    """Four numbers are a corner and a size, unless they make far better sense as two corners."""
    near, far = np.array(boxes).reshape(-1, 2, 2).swapaxes(0, 1)
    size = np.array([shape.width, shape.height])
    if len(boxes) < LEAST_BOXES or not ((far > near) & (far <= 1.1 * size)).all():
        return
    stick_out = (near + far > size + 1).any(1).mean() > 0.5
    grow_as_they_move = (far - near).std(0).sum() < 0.5 * min(far.std(0).sum(), near.std(0).sum())
    if stick_out or grow_as_they_move:
        raise UserError(
            "its rows look like two corners, and without a header they would be read as x, y, w, h. "
            "Say which with data.format=xyxy or data.format=xywh, or add a header"
        )


def _with_empty_rows(filled: list[Line], lines: list[Line], frames: int) -> list[Line]:
    """Rows of empty cells hold a hidden target's place, unless they only pad the sheet."""
    # Empty rows both before and after the boxes, and too many in all, leave open which of them are frames.
    is_anchored = len(lines) == frames or lines[:1] == filled[:1]
    if is_anchored and len(lines) >= frames > len(filled) > 0 and lines[frames - 1] >= filled[-1]:
        return lines[:frames]
    if len(filled) > 2 * frames + MOST_PROBLEMS:
        raise UserError(f"{len(filled)} labels for the {frames} frames")
    return filled


def _parse(path: Path, lines: list[Line], columns: list[str] | None, hidden: np.ndarray | None) -> list[Parsed]:
    places, cells = iter(range(len(lines))), list[Line]()

    def parse(line: str) -> Parsed:
        place = next(places)
        line_number = lines[place][0]
        if columns is None and (special := vot.special_row(line)) is not None:
            return Parsed(line_number, {"state": special[0]}, special[1])
        row = _cells(split_fields(line, min(4, len(columns or "xywh"))), columns)
        cells.extend((line_number, row[column]) for column in GEOMETRY if column in row)
        values: dict[str, Any] = {
            column: cell if column in TEXT_COLUMNS else number(cell) for column, cell in row.items()
        }
        has_negative_size = min(values.get("w", 0), values.get("h", 0)) < 0
        is_flagged = hidden is not None and (hidden[place : place + 1].any() or has_negative_size)
        return Parsed(line_number, values, None if is_flagged else _box(values))

    parsed = each_line(path, lines, parse)
    refuse_grouped_thousands(cells)
    return parsed


def _cells(fields: list[str], columns: list[str] | None) -> dict[str, str]:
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
    return {column: field for column, field in zip(columns, fields, strict=False) if column}


def _box(row: dict[str, Any]) -> Box | None:
    if row.get("lost", 0) not in (0, 1):
        raise UserError("not a box: the 'lost' column (the last of 6) must be 0 or 1")
    if is_class_table(row):
        return NO_BOX if row["label"] else None
    values = [row[column] for column in GEOMETRY if column in row]
    is_flagged = any(row.get(flag, 0) > 0 for flag in HIDING_FLAGS)
    unseen = is_flagged or row.get("visible") == 0 or row.get("state") in ("hidden", "unlabelled")
    if unseen or all(map(math.isnan, values)) or not any(values) or max(values) < 0:
        return None
    if any(map(math.isnan, values)):
        raise UserError("not a box: some of its numbers are missing")
    if "corner0" in row:
        return vot.around_corners(values)
    x, y = (row[axis] if axis in row else row[f"centre_{axis}"] for axis in "xy")
    if "right" in row:
        return checked_box(x, y, row["right"] - x, row["bottom"] - y)
    if "w" not in row or (row.get("state") == "visible" and row["w"] == row["h"] == 0):
        return (x, y, 0, 0)
    left = x if "x" in row else x - row["w"] / 2
    top = y if "y" in row else y - row["h"] / 2
    return checked_box(left, top, row["w"], row["h"])


def _placed(parsed: list[Parsed], shape: Shape) -> Labels:
    """Find each row's frame, and scale its box to the footage's pixels."""
    if len({row.values.get("sequence") for row in parsed}) > 1:
        raise UserError("it holds several sequences; give each one a file of its own")
    columns = parsed[0].values if parsed else {}
    frames: Sequence[int | None]
    if "file" in columns and (shape.images or "frame" not in columns):
        frames = _by_name(parsed, shape)
    elif "frame" in columns:
        frames = _by_number(parsed, shape)
    elif len(parsed) != shape.frames:
        raise UserError(f"{len(parsed)} labels for the {shape.frames} frames")
    else:
        frames = list(range(shape.frames))
    boxes = np.array([row.box for row in parsed if row.box]).reshape(-1, 4)
    in_fractions = len(boxes) > 0 and boxes.max() <= 1.5  # a point at the edge may lie just beyond it
    if in_fractions and boxes[:, 2:].any():
        raise UserError("the boxes look like fractions of the frame; they must be in pixels")
    rows, labelled = [], []
    for frame, (_, values, box) in zip(frames, parsed, strict=True):
        if frame is None:
            continue
        if box is not None:
            scaled = shape.scaled(box, 1, 1) if in_fractions else shape.scaled(box, *_stated_size(values, box))
            ignored = values.get("counts") == 0 and "id" in values
            rows.append(Row(frame, scaled, values.get("id", ""), values.get("label", ""), ignored))
        lacks_class = box is None and is_class_table(values)
        if values.get("state") != "unlabelled" and not lacks_class:
            labelled.append(frame)
    return Labels.of(rows, shape.frames, labelled)


def _stated_size(values: dict[str, Any], box: Box) -> tuple[float, float]:
    """Return the size of the image that a row was drawn on, or zeros if its width and height are the box's."""
    stated = (values.get("image_w", 0), values.get("image_h", 0))
    return (0, 0) if np.allclose(stated, box[2:], atol=1.01) else stated


def _by_name(parsed: list[Parsed], shape: Shape) -> list[int]:
    places = {key.casefold(): frame for frame, name in enumerate(shape.images) for key in (Path(name).stem, name)}
    frames = []
    for line, values, _ in parsed:
        if (name := PureWindowsPath(values["file"]).name.casefold()) not in places:
            raise UserError(f"line {line}: none of the frames is named {values['file'][:60]!r}")
        frames.append(places[name])
    return frames


def _by_number(parsed: list[Parsed], shape: Shape) -> list[int | None]:
    for line, values, _ in parsed:
        if not values.get("frame", math.nan).is_integer():
            raise UserError(f"line {line}: its frame number is not a whole number")
    return frames_for([int(row.values["frame"]) for row in parsed], shape)
