"""COCO's JSON. A listed image without annotations has no object, and an image that is not listed is unlabelled."""

from functools import partial
from pathlib import Path
from typing import Any

from scnn.data.labels import Labels, Row, Shape, checked_box
from scnn.data.readers.predictions import is_confidence
from scnn.data.readers.tree import Tree
from scnn.errors import UserError


def claim(document: Any, path: Path, tree: Tree) -> bool:
    """Add the document's labels to the tree if it has this format, and tell whether it has."""
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return False
    images = document["images"]
    names = {category["id"]: category["name"] for category in document.get("categories", [])}
    by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in images}
    if any("bbox" not in annotation for annotation in document["annotations"][:1]):
        return False  # captions, or other annotations without boxes
    if not tree.reads_predictions and any(
        is_confidence(annotation.get("score")) for annotation in document["annotations"]
    ):
        tree.predictions.add(path)
        return True
    for annotation in document["annotations"]:
        if annotation["image_id"] not in by_image:
            raise UserError(f"an annotation is on image {annotation['image_id']}, which the file does not list")
        by_image[annotation["image_id"]].append(annotation)
    located = tree.images_named(path, [image["file_name"] for image in images])
    if images and not located:
        raise UserError(f"none of its images, such as {images[0]['file_name']}, is under data.root")
    for footage, places in located.items():
        frames = [(frame, images[index], by_image[images[index]["id"]]) for index, frame in places]
        tree.add(footage, path, partial(_read, frames, names))
    return True


def _read(images: list[tuple[int, Any, list[Any]]], names: dict[Any, str], shape: Shape) -> Labels:
    rows = []
    for frame, image, annotations in images:
        for annotation in annotations:
            if box := checked_box(*map(float, annotation["bbox"])):
                fields = annotation | (annotation.get("attributes") or {})
                track = next((fields[key] for key in ("track_id", "instance_id") if key in fields), "")
                label = names.get(annotation.get("category_id"), annotation.get("category_id", ""))
                box = shape.scaled(box, image.get("width", 0), image.get("height", 0))
                is_ignored = bool(annotation.get("iscrowd") or annotation.get("ignore"))
                rows.append(Row(frame, box, track, label, is_ignored))
    return Labels.of(rows, shape.frames, (frame for frame, *_ in images))
