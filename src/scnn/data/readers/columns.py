"""The cells of a text table, and what each column means."""

import csv
import math
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from scnn.data.clip import Problems
from scnn.errors import UserError

MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
SPELLINGS = {
    "frame": "frame frameid frameno framenumber framenum frameindex frameidx",
    "file": "filename file image imagename imagefile imagepath filepath path",
    "x": "x left xmin x1 bbleft bboxx boxx xtl xcoordinate",
    "y": "y top ymin y1 bbtop bboxy boxy ytl ycoordinate",
    "centre_x": "cx xc xcenter xcentre centerx centrex",
    "centre_y": "cy yc ycenter ycentre centery centrey",
    "w": "w width bbwidth bboxwidth boxwidth bboxw boxw",
    "h": "h height bbheight bboxheight boxheight bboxh boxh",
    "right": "right xmax x2 xbr",
    "bottom": "bottom ymax y2 ybr",
    "lost": "lost islost absent absence hidden invisible notvisible missing",
    "outside": "outside outofview outofframe outofsight oov",
    "covered": "fullocclusion fullyoccluded",
    "visible": "visible isvisible visibility ball exist exists present inview",
    "state": "state",
    "counts": "conf",  # MOT's flag
    "confidence": "confidence score probability likelihood",
    "id": "id trackid track objectid",
    "label": "label class category classname labelname",
    "sequence": "sequence",
}
COLUMN_OF = {spelling: column for column, spellings in SPELLINGS.items() for spelling in spellings.split()}
GEOMETRIC = re.compile("wid|hei|size|^[xy].|[wh]$")  # a name that may stand for a part of a box
TEXT_COLUMNS = ("file", "id", "label", "state", "sequence", "confidence")

MOST_PROBLEMS = 1000

Line = tuple[int, str]  # its number, and its text
Parsed = TypeVar("Parsed")


def each_line(path: Path, lines: Sequence[Line], parse: Callable[[str], Parsed]) -> list[Parsed]:
    """Parse each line's text. The faults of all lines are raised together."""
    parsed, problems = [], []
    for line_number, line in lines:
        try:
            parsed.append(parse(line))
        except UserError as error:
            problems.append(f"{path}, line {line_number}: {error}: {line.strip()[:60]!r}")
            if len(problems) == MOST_PROBLEMS:
                break
    if problems:
        raise Problems(problems)
    return parsed


def split_fields(line: str, least: int = 4) -> list[str]:
    """Split a line at the first delimiter that gives at least so many fields, or else at any.

    >>> split_fields("1,5; 2; 3; 4"), split_fields("1 2,3\\t4")
    (['1,5', '2', '3', '4'], ['1', '2', '3', '4'])
    """
    line = line[:10_000]
    for delimiter in ";\t,|":
        if line.count(delimiter) >= least - 1:
            fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if len(fields) >= least:
                return fields
    return [field.strip('"') for field in re.findall(r"[^,;\s]+", line)]


def is_data(line: str) -> bool:
    """Tell whether a line is a row of numbers. A title may hold some too, as in "2024 flight"."""
    fields = [field.lower() for field in split_fields(line.removeprefix("m"))]
    numbers = sum(bool(NUMBER.fullmatch(field)) or field in MISSING[1:] for field in fields)
    return (numbers >= 2 and 2 * numbers > len(fields)) or numbers == len(fields) == 1


def is_class_table(columns: Collection[str]) -> bool:
    """Tell whether the columns give whole frames a class. With any other column, they may be boxes misspelt."""
    return set(columns) - {"confidence"} in ({"frame", "label"}, {"file", "label"})


def _columns(names: list[str], line: int) -> list[str] | None:
    """Return what each of a header's columns holds, "" for the unknown ones. Give None if it is no header."""
    renamed = {"x0": "x", "y0": "y", "x1": "right", "y1": "bottom"} if "x0" in names else {}
    if "x4" in names:
        renamed = {f"{axis}{n + 1}": f"corner{2 * n + at}" for n in range(4) for at, axis in enumerate("xy")}
    columns = [renamed.get(name) or COLUMN_OF.get(name, "") for name in names]
    if is_class_table([column for column, name in zip(columns, names, strict=True) if name]):
        return columns
    if not any(pair <= set(columns) for pair in ({"x", "y"}, {"centre_x", "centre_y"}, {"corner0", "corner1"})):
        return None
    if {"right", "bottom"} <= set(columns):  # beside edges, a width and a height may be the image's
        columns = [f"image_{column}" if column in ("w", "h") else column for column in columns]
    # Of `id,track_id` or `class,label` the later one says more.
    for place, column in enumerate(columns):
        if column in TEXT_COLUMNS and column in columns[place + 1 :]:
            columns[place] = ""
    known = [column for column in columns if column]
    if len(set(known)) < len(known):
        raise UserError(f"line {line}: the header names a column twice; give each object a row of its own")
    unknown = [name for name, column in zip(names, columns, strict=True) if not column and GEOMETRIC.search(name)]
    if unknown and not {"w", "right", "corner0"} & set(known):
        raise UserError(f"line {line}: cannot tell what the column {unknown[0]} holds; name them x, y, w, h")
    return columns


def _looks_like_a_header(line: str, count: int) -> bool:
    """Tell a header from a title, which has another count of words than the rows, or longer ones."""
    line = line.rstrip(",;\t ")
    names = split_fields(line)
    delimited = len(re.findall(r"[,;\t]", line)) == count - 1
    return len(names) == count >= 4 and (delimited or all(len(name) < 5 and name.isalpha() for name in names))


def header_of(lines: list[Line]) -> tuple[list[str] | None, list[Line]]:
    """Return the header's columns, if there is one, and the lines of data. Titles may stand above either."""
    for index, (number, line) in enumerate(lines[:10]):
        cells = split_fields(line.lstrip("#% "), 3 if len(re.findall("[,;\t|]", line)) > 1 else 2)
        names = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
        if columns := _columns(names, number):
            return columns, lines[index + 1 :]
        if is_data(line):
            if index and _looks_like_a_header(lines[index - 1][1], len(split_fields(line))):
                number, line = lines[index - 1]
                break
            return None, lines[index:]
    if not lines:
        return None, []
    raise UserError(
        f"line {number}: {line.strip()[:60]!r} is neither a box nor a header with the columns x, y, w, h or "
        "xmin, ymin, xmax, ymax"
    )


def number(field: str) -> float:
    """Read a cell as a number, with a decimal point or comma. A missing value is NaN."""
    text = {"true": "1", "false": "0", "yes": "1", "no": "0"}.get(field.lower(), field.lower()).replace("\u2212", "-")
    if text in MISSING:
        return math.nan
    if re.fullmatch(r"-?[1-9],\d{3}", text):
        raise UserError(f"{field} may be a decimal or a thousand; write it without the comma")
    if not NUMBER.fullmatch(text) or abs(value := float(text.replace(",", "."))) > 1e9:
        raise UserError(f"not a box: {field[:20]!r} is not a number")
    return value


def refuse_grouped_thousands(cells: list[tuple[int, str]]) -> None:
    """Refuse cells, given with their lines, if every point in them may well separate thousands."""
    dotted = [(line, cell) for line, cell in cells if "." in cell]
    if dotted and all(re.fullmatch(r"-?[1-9]\.\d{3}", cell) for _, cell in dotted):
        raise UserError(
            f"line {dotted[0][0]}: {dotted[0][1]} may be a decimal or a thousand; write it without the point"
        )
