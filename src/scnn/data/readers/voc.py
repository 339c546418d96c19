"""One XML file for each image, as in ImageNet VID, Pascal VOC and DAC. Both edge pixels belong to a box."""

from functools import partial
from pathlib import Path

from scnn.data.clip import Problems
from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.files import read_xml, reading
from scnn.data.readers.tree import Tree
from scnn.errors import UserError


def find(tree: Tree) -> None:
    """Give each folder of frames its XML files."""
    for footage, files in tree.files_for_each_image(".xml"):
        try:
            foreign = read_xml(files[0][1]).tag != "annotation"
        except UserError:
            foreign = False  # reported when it is read
        if not foreign:
            tree.add(footage, [path for _, path in files], partial(read_annotations, files))


def _rows(frame: int, path: Path, shape: Shape, scaled: bool) -> list[Row]:
    document, rows = read_xml(path), []
    with reading(path, "VOC"):
        if document.tag != "annotation":
            raise UserError(f"its root is <{document.tag}>, not <annotation>")
        size = [float(document.findtext(f"size/{side}", "").strip() or 0) for side in ("width", "height")]
        for element in document.iter("object"):
            if (edges := element.find("bndbox")) is None or not len(edges):
                continue
            try:
                left, top, right, bottom = (float(edges.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax"))
            except ValueError as error:
                raise UserError("<bndbox> needs a number in each of xmin, ymin, xmax and ymax") from error
            if right < left or bottom < top:
                raise UserError("the box has a negative size")
            box = checked_box(left, top, right - left + 1, bottom - top + 1)
            if box and max(left, top, right, bottom) > 0:
                track, label = (element.findtext(tag, "").strip() for tag in ("trackid", "name"))
                rows.append(Row(frame, shape.scaled(box, *size) if scaled else box, track, label))
    return rows


def read_annotations(files: list[tuple[int, Path]], shape: Shape, scaled: bool = True) -> Labels:
    """Read the files, each given with its frame. `scaled` honours the size that each file states."""
    rows, problems = [], []
    for frame, path in files:
        try:
            rows += _rows(frame, path, shape, scaled)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise Problems(problems)
    return Labels.of(rows, shape.frames, (frame for frame, _ in files))
