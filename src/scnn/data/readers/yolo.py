"""YOLO's text file for each image: `class cx cy w h`, or a class and a polygon, in fractions of the frame."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from scnn.data.labels import Labels, Row, Shape, checked_box, enclosing
from scnn.data.readers import yolo_settings
from scnn.data.readers.columns import each_line, number
from scnn.data.readers.files import read_text
from scnn.data.readers.tree import Tree
from scnn.errors import UserError


def find(tree: Tree) -> None:
    """Give each folder of frames its text files."""
    yaml_files = yolo_settings.yaml_files(tree)
    for footage, files in tree.files_for_each_image(".txt"):
        # YOLO takes an image without a file to be empty. But then few would lack one, and at no regular step.
        steps = {after - before for (before, _), (after, _) in pairwise(files)}
        sparse = 2 * len(files) <= len(footage.images) or (len(files) > 2 and 1 not in steps)
        if lacking := len(footage.images) - len(files):
            state = "unlabelled" if sparse else "hidden, as in YOLO"
            tree.listing.notes.append(
                f"{footage.source}: {lacking} images have no file of labels, and count as {state}"
            )
        settings = yolo_settings.files_for(files[0][1].parent, yaml_files, tree)
        tree.add(footage, [*(path for _, path in files), *settings], partial(_read, files, settings, sparse))


def _numbers(line: str) -> list[float]:
    return [number(field) for field in line.split()]


def _look_like_keypoints(rows: list[list[float]]) -> bool:
    """Tell rows of a box and its keypoints from polygons, where no YAML file says which they are."""
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 7:
        return False
    table = np.array(rows)
    centres, sizes, rest = table[:, 1:3], table[:, 3:5], table[:, 5:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # each has a flag for how visible it is
        return True
    if rest.shape[1] % 2:
        return False
    points = rest.reshape(len(rows), -1, 2)
    are_inside = (np.abs(points - centres[:, None]) <= 0.6 * sizes[:, None]).all(2) | (points == 0).all(2)
    # A polygon's second corner, taken for a size, would lie among its other corners.
    is_a_size = (np.abs(sizes - centres) > sizes / 2).any(1)
    return bool(are_inside.mean() > 0.9 and is_a_size.mean() > 0.5)


def _row(frame: int, names: dict[int, str], keypoints: bool, shape: Shape, line: str) -> Row | None:
    kind, *values = _numbers(line)
    track = ""
    if len(values) == 5 and not keypoints:  # a tracker adds an id, and a detector its confidence
        last = values.pop()
        track = f"{last:.0f}" if last.is_integer() else ""
    values = values[:4] if keypoints else values
    if not kind.is_integer() or len(values) < 4 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values):
        raise UserError("not a class and then cx, cy, w, h in fractions of the frame")
    if names and kind not in names:
        raise UserError(
            f"class {kind:.0f} has no name, as the {len(names)} names count from {min(names)}. If the rows count "
            "from 1, number the names in the YAML file from 1, as in names: {1: car}"
        )
    if len(values) == 4:
        box = checked_box(values[0] - values[2] / 2, values[1] - values[3] / 2, *values[2:])
    else:
        box = enclosing(values[0::2], values[1::2])
    return Row(frame, shape.scaled(box, 1, 1), track, names.get(int(kind), f"{kind:.0f}")) if box else None


def _read(files: list[tuple[int, Path]], settings: list[Path], sparse: bool, shape: Shape) -> Labels:
    names, keypoints = yolo_settings.classes_and_keypoints(settings)
    lines = {
        path: [(at, line) for at, line in enumerate(read_text(path).splitlines(), 1) if line.strip(" \t\x1a")]
        for _, path in files
    }
    keypoints = keypoints or _look_like_keypoints(
        [row for path in lines for row in each_line(path, lines[path], _numbers)]
    )
    rows = []
    for frame, path in files:
        rows += each_line(path, lines[path], partial(_row, frame, names, keypoints, shape))
    return Labels.of(filter(None, rows), shape.frames, (frame for frame, _ in files) if sparse else None)
