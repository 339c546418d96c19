"""Label Studio's video rectangles, as JSON or JSON-MIN: keyframes from 1, in per cent of the frame."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from scnn.data.labels import Labels, Row, Shape, turned
from scnn.data.readers.tracks import Key, along
from scnn.data.readers.tree import Tree
from scnn.errors import UserError
from scnn.video.decoding import VIDEO_SUFFIXES


def claim(document: Any, path: Path, tree: Tree) -> bool:
    """Add the document's labels to the tree if it has this format, and tell whether it has."""
    tasks = [task for task in (document if isinstance(document, list) else [document]) if isinstance(task, dict)]
    if not any(_has_tracks(task) for task in tasks):
        return False
    for task in tasks:
        texts = [value for value in task.get("data", task).values() if isinstance(value, str)]
        addresses = [unquote(text).split("?X-")[0] for text in texts]  # less a cloud store's signature
        video = next((address for address in addresses if address.lower().endswith(VIDEO_SUFFIXES)), "")
        if (regions := _regions(task)) is None:
            tree.listing.notes.append(
                f"{path}: left out, {video or 'a task'} has no annotation; predictions are not labels"
            )
        else:  # an upload gains eight digits before its name
            footage = tree.footage_for(path, video, re.sub(r"^[0-9a-f]{8}-", "", Path(video).name))
            tree.add(footage, path, partial(_read, regions))
    return True


def _has_tracks(value: Any) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("sequence"), list) or any(map(_has_tracks, value.values()))
    return isinstance(value, list) and any(map(_has_tracks, value))


def _regions(task: dict[str, Any]) -> list[tuple[str, dict[str, Any]]] | None:
    """Return a task's tracks with their ids, or None if nobody has annotated it."""
    if "data" not in task and "result" not in task:  # JSON-MIN
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [item for item in items if isinstance(item, dict) and "sequence" in item]
        if not regions and "annotation_id" not in task:
            return None
        return [(str(number), region) for number, region in enumerate(regions)]
    annotations = [annotation for annotation in task.get("annotations", []) if not annotation.get("was_cancelled")]
    if not annotations:
        return None
    chosen = max(annotations, key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""))
    results = [result for result in chosen["result"] if "sequence" in result.get("value", {})]
    return [(str(result.get("id", number)), result["value"]) for number, result in enumerate(results)]


def _rows(name: str, region: dict[str, Any], shape: Shape) -> Iterator[Row]:
    # The tool counts frames at the rate in its own config, 24 by default, whatever the video's is.
    counted = int(region.get("framesCount") or shape.frames)
    rate = shape.frames / counted if abs(counted - shape.frames) > 1 else 1
    if region.get("duration") and shape.frame_rate:  # its count also covers sound that outlasts the pictures
        rate = shape.frame_rate * region["duration"] / counted
        rate = 1 if abs(rate - 1) < 0.005 + 1.5 / counted else rate
        if abs(region["duration"] - shape.frames / shape.frame_rate) > 1:
            raise UserError(f"it was made on {region['duration']:.1f} s of video, and this one has another length")
    keys = []
    for key in region["sequence"]:
        if not 1 <= key["frame"] <= counted + 1:
            raise UserError(f"a keyframe is on frame {key['frame']} of {counted}, counted from 1")
        values = [*(float(key[side]) for side in ("x", "y", "width", "height")), float(key.get("rotation") or 0)]
        frame = min(round((key["frame"] - 1) * rate), shape.frames - 1)
        keys.append(Key(frame, values, goes_on=bool(key.get("enabled", True))))
    for frame, values_there in along(keys, range(shape.frames)) if keys else ():
        box = shape.scaled(values_there[:4], 100, 100)
        if shown := turned(box, values_there[4], (box[0], box[1])):
            yield Row(frame, shown, name, str((region.get("labels") or [""])[0]))


def _read(regions: list[tuple[str, dict[str, Any]]], shape: Shape) -> Labels:
    rows = {(row.frame, row.id): row for name, region in regions for row in _rows(name, region, shape)}
    return Labels.of(rows.values(), shape.frames)
