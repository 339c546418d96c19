"""Anti-UAV's JSON: `exist` and `gt_rect`, with an entry for each frame."""

from functools import partial
from pathlib import Path
from typing import Any

from scnn.data.formats.tree import Tree
from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.errors import UserError


def claim(document: Any, path: Path, tree: Tree) -> bool:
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
    boxes = (
        checked_box(*map(float, own)) if shown and own else None for own, shown in zip(rectangles, exists, strict=True)
    )
    return Labels.of((Row(frame, box) for frame, box in enumerate(boxes) if box), shape.frames)
