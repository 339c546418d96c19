"""The rows that only VOT's sets have: polygons, masks and codes."""

import math
import re
from itertools import accumulate

from scnn.data.labels import Box, enclosing
from scnn.errors import UserError


def around_corners(values: list[float]) -> Box | None:
    """Return the box around a rotated rectangle, given as x and y of each corner."""
    xs, ys = values[0::2], values[1::2]
    edges = [(xs[i] - xs[i - 1], ys[i] - ys[i - 1]) for i in range(4)]
    longest = max(math.hypot(*edge) for edge in edges)
    # VOT's polygons are rotated rectangles. Two boxes, or four numbers with decimal commas, are not.
    if any(math.hypot(edges[i][0] + edges[i + 2][0], edges[i][1] + edges[i + 2][1]) > 1 + longest / 2 for i in (0, 1)):
        raise UserError("its 8 numbers are not a rectangle's corners; give several objects a row each, under a header")
    return enclosing(xs, ys)


def special_row(line: str) -> tuple[str, Box | None] | None:
    """Return the state and the box of a mask or a code, or None for any other row. A code stands for no region."""
    line = line.strip()
    if line in ("0", "1", "2"):
        return "unlabelled", None
    if not re.match(r"m-?\d", line):
        return None
    if not re.fullmatch(r"m-?\d{1,9},-?\d{1,9}(?:,\d{1,9}){2,}+", line):
        raise UserError("not a mask: it needs x, y, width, height and then run lengths")
    left, top, width, _, *runs = map(int, line[1:].split(","))
    ends = list(accumulate(runs))  # row by row, empty and filled runs take turns
    xs, ys = [], []
    for start, stop in zip(ends[0::2], ends[1::2], strict=False):
        if stop > start and width:
            (row, column), (last_row, last_column) = divmod(start, width), divmod(stop - 1, width)
            xs += [column, last_column + 1] if row == last_row else [0, width]
            ys += [row, last_row + 1]
    return ("visible", enclosing([left + x for x in xs], [top + y for y in ys])) if xs else ("hidden", None)
