"""Label Studio's video rectangles, as JSON or JSON-MIN: keyframes from 1, in per cent of the frame."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from scnn.data.formats.tracks import Key, along
from scnn.data.formats.tree import Tree
from scnn.data.labels import Labels, Row, Shape, turned
from scnn.data.video import VIDEO_SUFFIXES
from scnn.errors import UserError


def claim(document: Any, path: Path, tree: Tree) -> bool:
    tasks = [task for task in (document if isinstance(document, list) else [document]) if isinstance(task, dict)]
    if not any(_has_tracks(task) for task in tasks):
        return False
    for task in tasks:
        addresses = [unquote(own).split("?X-")[0] for own in task.get("data", task).values() if isinstance(own, str)]
        video = next((own for own in addresses if own.lower().endswith(VIDEO_SUFFIXES)), "")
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
    if "data" not in task and "result" not in task:
        lists = (own for own in task.values() if isinstance(own, list))
        found = [region for own in lists for region in own if isinstance(region, dict) and "sequence" in region]
        return (
            [(str(number), region) for number, region in enumerate(found)] if found or "annotation_id" in task else None
        )
    done = [own for own in task.get("annotations", []) if not own.get("was_cancelled")]
    if not done:
        return None
    chosen = max(done, key=lambda own: (bool(own.get("ground_truth")), own.get("updated_at") or ""))
    results = (own for own in chosen["result"] if "sequence" in own.get("value", {}))
    return [(str(own.get("id", number)), own["value"]) for number, own in enumerate(results)]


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
        keys.append(
            Key(min(round((key["frame"] - 1) * rate), shape.frames - 1), values, bool(key.get("enabled", True)))
        )
    for frame, values_there in along(keys, range(shape.frames)) if keys else ():
        box = shape.scaled(values_there[:4], 100, 100)
        if shown := turned(box, values_there[4], (box[0], box[1])):
            yield Row(frame, shown, name, str((region.get("labels") or [""])[0]))


def _read(regions: list[tuple[str, dict[str, Any]]], shape: Shape) -> Labels:
    rows = {(row.frame, row.id): row for name, region in regions for row in _rows(name, region, shape)}
    return Labels.of(rows.values(), shape.frames)
