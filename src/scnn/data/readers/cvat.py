"""CVAT's XML, for video and for images. Frames count from 0 in the source, and a task may cover only some of them."""

import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from scnn.data.labels import Box, Labels, Row, Shape, enclosing, turned
from scnn.data.readers.tracks import Key, along
from scnn.data.readers.tree import Tree
from scnn.errors import UserError


def claim(document: object, path: Path, tree: Tree) -> bool:
    """Add the document's labels to the tree if it has this format, and tell whether it has."""
    if not isinstance(document, Element) or document.tag != "annotations":
        return False
    images = document.findall("image")
    located = tree.images_named(path, [image.attrib["name"] for image in images])
    for footage, places in located.items():
        if document.find("track") is None:
            tree.add(footage, path, partial(_of_images, [(frame, images[index]) for index, frame in places]))
    if located and document.find("track") is None:
        return True
    tasks = document.findall("meta/project/tasks/task")
    if len(tasks) > 1:
        raise UserError("it is a whole project, whose frames are numbered across its videos; export each task")
    candidates = (*tasks, document.find("meta/task"), document.find("meta/job"))
    task = next((element for element in candidates if element is not None), None)
    footage = tree.footage_for(path, document.findtext("meta//source") or "")
    numbered = [(int(image.attrib["id"]), image) for image in images]
    tree.add(footage, path, partial(_of_images, numbered) if images else partial(_of_tracks, document, task))
    return True


def _points(shape: Element) -> list[tuple[float, ...]]:
    """Return the points of a polygon, a line, a group or a cuboid, or those of a skeleton that are in view."""
    if shape.tag == "skeleton":
        return [point for part in shape.findall("points") if part.get("outside") != "1" for point in _points(part)]
    if shape.tag == "cuboid":
        corners = [key[1:] for key in shape.attrib if re.fullmatch(r"x[tb][lr][12]", key)]
        return [(float(shape.attrib[f"x{corner}"]), float(shape.attrib[f"y{corner}"])) for corner in corners]
    return [tuple(map(float, point.split(","))) for point in shape.attrib["points"].split(";")]


def _values(shape: Element) -> tuple[float, ...] | None:
    """Return a shape's edges and rotation. A lone point has no size, and several count as the box around them."""
    given = shape.attrib
    if shape.tag == "box":
        return (*(float(given[key]) for key in ("xtl", "ytl", "xbr", "ybr")), float(given.get("rotation", 0)))
    if shape.tag in ("polygon", "polyline", "points", "skeleton", "cuboid") and (points := _points(shape)):
        xs, ys = zip(*points, strict=True)
        least_side = 1 if max(len(points), len(shape.findall("points"))) > 1 else 0  # points in a line are visible too
        return min(xs), min(ys), max(*xs, min(xs) + least_side), max(*ys, min(ys) + least_side), 0
    if shape.tag == "mask":
        left, top, width, height = (float(given[key]) for key in ("left", "top", "width", "height"))
        return left, top, left + width, top + height, 0
    if shape.tag == "ellipse":
        x, y, across, down = (float(given[key]) for key in ("cx", "cy", "rx", "ry"))
        return x - across, y - down, x + across, y + down, float(given.get("rotation", 0))
    return None


def _box(values: tuple[float, ...], tag: str) -> Box | None:
    left, top, right, bottom, rotation = values
    if tag in ("points", "skeleton") and (left, top) == (right, bottom):
        enclosing([left], [top])  # checks its numbers
        return left, top, 0, 0
    return turned((left, top, right - left, bottom - top), rotation, ((left + right) / 2, (top + bottom) / 2))


def _of_images(images: list[tuple[int, Element]], shape: Shape) -> Labels:
    rows = []
    for frame, image in images:
        size = [float(image.get(side, 0)) for side in ("width", "height")]
        for element in image:
            if (values := _values(element)) and (box := _box(values, element.tag)):
                rows.append(Row(frame, shape.scaled(box, *size), element.get("group_id", ""), element.get("label", "")))
    return Labels.of(rows, shape.frames, (frame for frame, _ in images))


def _of_tracks(document: Element, task: Element | None, shape: Shape) -> Labels:
    task = Element("task") if task is None else task
    step = int((re.findall(r"step=(\d+)", task.findtext("frame_filter") or "") or [1])[0])
    start, stop = int(task.findtext("start_frame") or 0), int(task.findtext("stop_frame") or shape.frames - 1)
    frames = range(start, stop + 1, step)
    # Exported with its images, a task has only its own frames.
    is_excerpt = bool(shape.images) and len(frames) == shape.frames
    if not is_excerpt and frames and (frames[-1] >= shape.frames or start < 0):
        raise UserError(
            f"its task goes up to frame {frames[-1]}, counted from 0, and the footage has {shape.frames} frames"
        )
    size = [float(document.findtext(f"meta//original_size/{side}") or 0) for side in ("width", "height")]
    rows = []
    for track in document.iter("track"):
        keys = [
            Key(int(element.attrib["frame"]), None if element.get("outside") == "1" else _values(element), True)
            for element in track
        ]
        if len(keys) == 1 and keys[0].frame + step >= stop:  # CVAT leaves a lone shape this near the end unclosed
            keys = [keys[0]._replace(goes_on=False)]
        if stray := [key.frame for key in keys if key.values and not start <= key.frame <= stop]:
            raise UserError(f"a track is on frame {stray[0]}, outside the task's frames {start} to {stop}")
        for frame, values in along(keys, frames) if keys else ():
            if box := _box(values, track[0].tag):
                place = frames.index(frame) if is_excerpt else frame
                rows.append(Row(place, shape.scaled(box, *size), track.get("id", ""), track.get("label", "")))
    return Labels.of(rows, shape.frames, None if is_excerpt else frames)
