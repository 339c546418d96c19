"""One XML file for each image, as in ImageNet VID, Pascal VOC and DAC. Both edge pixels belong to a box."""

from functools import partial
from pathlib import Path

from scnn.data.clip import Problems
from scnn.data.formats.files import read_xml, reading
from scnn.data.formats.tree import Tree
from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.errors import UserError


def find(tree: Tree) -> None:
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
        size = [float(document.findtext(f"size/{side}", "").strip() or 0) * scaled for side in ("width", "height")]
        for own in document.iter("object"):
            if (edges := own.find("bndbox")) is None or not len(edges):
                continue
            try:
                left, top, right, bottom = (float(edges.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax"))
            except ValueError as error:
                raise UserError("<bndbox> needs a number in each of xmin, ymin, xmax and ymax") from error
            if right < left or bottom < top:
                raise UserError("the box has a negative size")
            if max(left, top, right, bottom) > 0 and (
                box := checked_box(left, top, right - left + 1, bottom - top + 1)
            ):
                rows.append(
                    Row(
                        frame,
                        shape.scaled(box, *size),
                        own.findtext("trackid", "").strip(),
                        own.findtext("name", "").strip(),
                    )
                )
    return rows


def read_annotations(files: list[tuple[int, Path]], shape: Shape, scaled: bool = True) -> Labels:
    """`scaled` honours the size that each file states."""
    rows, problems = [], []
    for frame, path in files:
        try:
            rows += _rows(frame, path, shape, scaled)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise Problems(problems)
    return Labels.of(rows, shape.frames, (frame for frame, _ in files))
