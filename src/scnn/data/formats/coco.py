"""COCO's JSON. A listed image without annotations has no object, and an image that is not listed is unlabelled."""

from functools import partial
from pathlib import Path
from typing import Any

from scnn.data.formats.predictions import is_confidence
from scnn.data.formats.tree import Tree
from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.errors import UserError


def claim(document: Any, path: Path, tree: Tree) -> bool:
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return False
    images, names = document["images"], {own["id"]: own["name"] for own in document.get("categories", [])}
    by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in images}
    if any("bbox" not in own for own in document["annotations"][:1]):
        return False  # captions, or other annotations without boxes
    if not tree.reads_predictions and any(is_confidence(row.get("score")) for row in document["annotations"]):
        tree.predictions.add(path)
        return True
    for own in document["annotations"]:
        if own["image_id"] not in by_image:
            raise UserError(f"an annotation is on image {own['image_id']}, which the file does not list")
        by_image[own["image_id"]].append(own)
    located = tree.images_named(path, [image["file_name"] for image in images])
    if images and not located:
        raise UserError(f"none of its images, such as {images[0]['file_name']}, is under data.root")
    for footage, places in located.items():
        own_images = [(frame, images[at], by_image[images[at]["id"]]) for at, frame in places]
        tree.add(footage, path, partial(_read, own_images, names))
    return True


def _read(images: list[tuple[int, Any, list[Any]]], names: dict[Any, str], shape: Shape) -> Labels:
    rows = []
    for frame, image, annotations in images:
        for own in annotations:
            if box := checked_box(*map(float, own["bbox"])):
                given = own | (own.get("attributes") or {})
                track = next((given[key] for key in ("track_id", "instance_id") if key in given), "")
                label = names.get(own.get("category_id"), own.get("category_id", ""))
                box = shape.scaled(box, image.get("width", 0), image.get("height", 0))
                rows.append(Row(frame, box, track, label, bool(own.get("iscrowd") or own.get("ignore"))))
    return Labels.of(rows, shape.frames, (frame for frame, *_ in images))
