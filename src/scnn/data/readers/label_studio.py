"""Label Studio's video rectangles, as JSON or JSON-MIN: keyframes from 1, in per cent of the frame."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from scnn.data.labels import Labels, Row, Shape, turned
from scnn.data.readers.tracks import Key, along
from scnn.data.readers.tree import Tree
from scnn.errors import UserError
from scnn.video.decoding import VIDEO_SUFFIXES

DEFAULT_RATE = 24
SEEK_SECONDS = 0.002  # a container may round a frame's time up by about this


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


def _tools_rate(region: dict[str, Any], counted: int, seconds: float, video_rate: float) -> float:
    """The tool counts frames at the rate in its own config, whatever the video's is. Its count is rounded."""
    rough = counted / seconds
    likely = (video_rate, DEFAULT_RATE, round(rough), round(rough) / 1.001, round(rough, 2))
    fitting = [rate for rate in likely if rate and abs(rate * seconds - counted) <= 1.01]
    last = max(region["sequence"], key=lambda key: key["frame"])
    stated = [rate for rate in fitting if abs(last["frame"] / rate - (last.get("time") or 0)) < 1e-4]
    return next(iter(stated + fitting), rough)


def _frames_of_keys(region: dict[str, Any], shape: Shape) -> list[int]:
    """Return the video's frame that the tool showed at each keyframe."""
    counted, numbers = int(region.get("framesCount") or shape.frames), [key["frame"] for key in region["sequence"]]
    if stray := [number for number in numbers if not 1 <= number <= counted + 1]:
        raise UserError(f"a keyframe is on frame {stray[0]} of {counted}, counted from 1")
    if region.get("duration") and shape.frame_rate:
        if abs(region["duration"] - shape.frames / shape.frame_rate) > 1:  # sound may outlast the pictures a little
            raise UserError(f"it was made on {region['duration']:.1f} s of video, and this one has another length")
        rate = _tools_rate(region, counted, region["duration"], shape.frame_rate)
        return [bisect_right(shape.times, (number - 1) / rate + SEEK_SECONDS) - 1 for number in numbers]
    step = shape.frames / counted if abs(counted - shape.frames) > 1 else 1
    return [min(round((number - 1) * step), shape.frames - 1) for number in numbers]


def _rows(name: str, region: dict[str, Any], shape: Shape) -> Iterator[Row]:
    if not (sequence := sorted(region["sequence"], key=lambda key: key["frame"])):
        return
    rotations = np.unwrap([float(key.get("rotation") or 0) for key in sequence], period=360)  # by the shortest arc
    frames, keys = _frames_of_keys(region | {"sequence": sequence}, shape), []
    for key, frame, rotation in zip(sequence, frames, rotations.tolist(), strict=True):
        values = [*(float(key[side]) for side in ("x", "y", "width", "height")), rotation]
        keys.append(Key(frame, values, goes_on=bool(key.get("enabled", True))))
    for frame, values_there in along(keys, range(shape.frames), shape.times):
        box = shape.scaled(values_there[:4], 100, 100)
        if shown := turned(box, values_there[4], (box[0], box[1])):
            yield Row(frame, shown, name, str((region.get("labels") or [""])[0]))


def _read(regions: list[tuple[str, dict[str, Any]]], shape: Shape) -> Labels:
    rows = {(row.frame, row.id): row for name, region in regions for row in _rows(name, region, shape)}
    return Labels.of(rows.values(), shape.frames)
