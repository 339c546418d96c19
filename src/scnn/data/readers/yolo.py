"""YOLO's text file for each image: `class cx cy w h`, or a class and a polygon, in fractions of the frame."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import yaml

from scnn.data.labels import Labels, Row, Shape, checked_box, enclosing
from scnn.data.readers.columns import number
from scnn.data.readers.files import read_text, reading
from scnn.data.readers.tree import Tree
from scnn.errors import UserError, first_line

NAME_FILES = ("data.yaml", "dataset.yaml", "data.yml", "obj.names", "classes.txt")


def find(tree: Tree) -> None:
    """Give each folder of frames its text files."""
    for footage, files in tree.files_for_each_image(".txt"):
        # YOLO takes an image without a file to be empty. But then few would lack one, and at no regular step.
        steps = {after - before for (before, _), (after, _) in pairwise(files)}
        sparse = 2 * len(files) <= len(footage.images) or (len(files) > 2 and 1 not in steps)
        if lacking := len(footage.images) - len(files):
            state = "unlabelled" if sparse else "hidden, as in YOLO"
            tree.listing.notes.append(
                f"{footage.source}: {lacking} images have no file of labels, and count as {state}"
            )
        names = tree.nearest_above(files[0][1].parent, NAME_FILES)
        tree.add(footage, [*(path for _, path in files), *filter(None, [names])], partial(_read, files, names, sparse))


def _settings(path: Path | None) -> tuple[dict[int, str], bool]:
    """Return the classes' names, and whether rows go on with keypoints."""
    if path is None or path.suffix not in (".yaml", ".yml"):
        return dict(enumerate(map(str.strip, read_text(path).splitlines()))) if path else {}, False
    with reading(path, "YOLO settings"):
        try:
            settings = yaml.safe_load(read_text(path))
        except (yaml.YAMLError, RecursionError) as error:
            raise UserError(f"broken YAML ({first_line(error)})") from error
        names = settings.get("names", [])
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        classes = {int(key): str(name) for key, name in pairs if not isinstance(name, list | dict)}
        return classes, "kpt_shape" in settings


def _row(frame: int, line: str, names: dict[int, str], keypoints: bool, shape: Shape) -> Row | None:
    kind, *values = map(number, line.split())
    track = ""
    if len(values) == 5 and not keypoints:  # a tracker adds an id, and a detector its confidence
        last = values.pop()
        track = f"{last:.0f}" if last.is_integer() else ""
    values = values[:4] if keypoints else values
    if not kind.is_integer() or len(values) < 4 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values):
        raise UserError("not a class and then cx, cy, w, h in fractions of the frame")
    if len(values) == 4:
        box = checked_box(values[0] - values[2] / 2, values[1] - values[3] / 2, *values[2:])
    else:
        box = enclosing(values[0::2], values[1::2])
    return Row(frame, shape.scaled(box, 1, 1), track, names.get(int(kind), f"{kind:.0f}")) if box else None


def _read(files: list[tuple[int, Path]], names: Path | None, sparse: bool, shape: Shape) -> Labels:
    rows, settings = [], _settings(names)
    for frame, path in files:
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            try:
                rows.append(_row(frame, line, *settings, shape) if line.strip(" \t\x1a") else None)
            except UserError as error:
                raise UserError(f"{path}, line {line_number}: {error}: {line.strip()[:60]!r}") from error
    return Labels.of(filter(None, rows), shape.frames, (frame for frame, _ in files) if sparse else None)
