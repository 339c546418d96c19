"""UA-DETRAC's XML: a `<sequence>` with its ignored regions, and the vehicles of each frame. Frames count from 1."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from scnn.data.labels import Box, Labels, Row, Shape, checked_box
from scnn.data.readers.numbering import frames_for
from scnn.data.readers.tree import Tree

FRAME_RATE = 25.0


def claim(document: object, path: Path, tree: Tree) -> bool:
    """Add the document's labels to the tree if it has this format, and tell whether it has."""
    if not isinstance(document, Element) or document.tag != "sequence" or document.find("frame") is None:
        return False
    tree.add(tree.footage_for(path, document.get("name", "")), path, partial(_read, document), frame_rate=FRAME_RATE)
    return True


def _box(element: Element) -> Box | None:
    return checked_box(*(float(element.attrib[side]) for side in ("left", "top", "width", "height")))


def _read(document: Element, shape: Shape) -> Labels:
    """A frame with ignored regions alone would count as unlabelled, so an empty frame goes without them."""
    regions = [box for box in map(_box, document.findall("ignored_region/box")) if box]
    elements, rows = document.findall("frame"), []
    frames = frames_for([int(element.attrib["num"]) for element in elements], shape, first=1)
    for frame, element in zip(frames, elements, strict=True):
        if frame is None or not (targets := element.findall("target_list/target")):
            continue
        for target in targets:
            kinds = [attribute.get("vehicle_type", "") for attribute in target.findall("attribute")]
            if box := _box(target.findall("box")[0]):
                rows.append(Row(frame, box, target.get("id", ""), "".join(kinds[:1])))
        rows += [Row(frame, region, ignored=True) for region in regions]
    return Labels.of(rows, shape.frames)
