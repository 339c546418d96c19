"""Anti-UAV's JSON: `exist` and `gt_rect`, with an entry for each frame."""

from functools import partial
from pathlib import Path
from typing import Any

from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.tree import Tree
from scnn.errors import UserError


def claim(document: Any, path: Path, tree: Tree) -> bool:
    """Add the document's labels to the tree if it has this format, and tell whether it has."""
    if not (isinstance(document, dict) and "gt_rect" in document):
        return False
    tree.add(tree.footage_for(path, path.stem.removesuffix("_label")), path, partial(_read, document))
    return True


def _read(document: dict[str, Any], shape: Shape) -> Labels:
    rectangles = document["gt_rect"]
    exists = document.get("exist", [1] * len(rectangles))
    if not len(exists) == len(rectangles) == shape.frames:
        raise UserError(f"{len(rectangles)} boxes and {len(exists)} flags for the {shape.frames} frames")
    if not set(exists) <= {0, 1}:
        raise UserError("each entry of exist must be 0 or 1")
    rows = []
    for frame, (rectangle, is_visible) in enumerate(zip(rectangles, exists, strict=True)):
        if is_visible and rectangle and (box := checked_box(*map(float, rectangle))):
            rows.append(Row(frame, box))
    return Labels.of(rows, shape.frames)
