"""DeepLabCut's `CollectedData_NAME.csv`: rows of headings, and then an image and its body parts' points in each row."""

import math
from functools import partial
from pathlib import Path, PureWindowsPath

from scnn.data.labels import LARGEST_COORDINATE, Labels, Row, Shape
from scnn.data.readers.columns import each_line, number, split_fields
from scnn.data.readers.files import read_text
from scnn.data.readers.numbering import image_numbers
from scnn.data.readers.tree import Tree, plain
from scnn.errors import UserError

HEADINGS = ("scorer", "individuals", "bodyparts", "coords")


def find(tree: Tree) -> None:
    """Give each folder of frames its table. The frames were picked from a video, and their names say from where."""
    for path in tree.unused((".csv",)):
        if path.name.lower().startswith("collecteddata") and (footage := tree.folders.get(path.parent)):
            tree.add(footage, path, partial(_read, path), numbers=tuple(image_numbers(footage.images)))


def _read(path: Path, shape: Shape) -> Labels:
    lines = [(at, line) for at, line in enumerate(read_text(path).splitlines(), 1) if line.strip(' \t,;"\x1a')]
    rows = [split_fields(line, 3) for _, line in lines]
    headings = {row[0].lower(): row for row in rows if row and row[0].lower() in HEADINGS}
    axes = [axis.lower() for axis in headings.get("coords", [])]
    x_columns = [column for column in range(len(axes)) if axes[column : column + 2] == ["x", "y"]]
    if not x_columns or "bodyparts" not in headings or "likelihood" in axes:
        raise UserError("DeepLabCut's labels have the rows bodyparts and coords, with x and y alone for each part")
    frames = {plain(name): frame for frame, name in enumerate(shape.images)}
    animals = headings.get("individuals", [""] * len(axes))

    def parse(line: str) -> tuple[int, list[Row]]:
        fields = split_fields(line, 3)
        if len(fields) < x_columns[-1] + 2 or any(fields[len(axes) :]):
            raise UserError(f"{len(fields)} fields under a header of {len(axes)}")
        # The image's path is in one column, or in three.
        if (frame := frames.get(plain(PureWindowsPath(fields[x_columns[0] - 1]).name))) is None:
            raise UserError("its image is not in the folder")
        points = []
        for column in x_columns:
            x, y = map(number, fields[column : column + 2])
            if math.isnan(x) and math.isnan(y):
                continue
            if not (abs(x) <= LARGEST_COORDINATE and abs(y) <= LARGEST_COORDINATE):
                raise UserError("not a point: its numbers are missing, or are not pixel positions")
            points.append(Row(frame, (x, y, 0, 0), animals[column], headings["bodyparts"][column]))
        return frame, points

    parsed = each_line(path, lines[rows.index(headings["coords"]) + 1 :], parse)
    return Labels.of((row for _, points in parsed for row in points), shape.frames, (frame for frame, _ in parsed))
