"""The DAC 2018 contest's layout: `<category><n>/<stem>.jpg` with `<stem>.xml` beside it."""

import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from scnn.data import labels
from scnn.data.clip import Entry, Listing, Problems
from scnn.data.footage import image_names
from scnn.data.layouts.tree import leading_letters, name_within, walk
from scnn.errors import UserError

PREFIX_AND_NUMBER = re.compile(r"(.*?)(\d+)\D*")


def find(root: Path) -> Listing:
    if (root / "data_training").is_dir():
        root = root / "data_training"
    listing = Listing([], [], [])
    for folder, files in walk(root, listing.problems, listing.notes):
        images = {name.rpartition(".")[0]: name for name in image_names(files)}
        annotations = {name[:-4]: name for name in files if name.lower().endswith(".xml")}
        if not annotations:
            if images:
                listing.notes.append(f"{folder}: left out, {len(images)} images and no XML file")
            continue
        faults = [f"{folder / name}: no XML file beside it" for stem, name in images.items() if stem not in annotations]
        faults += [f"{folder / name}: no image beside it" for stem, name in annotations.items() if stem not in images]
        # Frames with another prefix are another run of numbers on the folder's timeline.
        runs: dict[str, dict[str, int]] = {}
        for stem in images:
            if (parts := PREFIX_AND_NUMBER.fullmatch(stem)) is None:
                faults.append(f"{folder / images[stem]}: its name has no frame number")
            elif stem in annotations:
                runs.setdefault(parts[1], {})[stem] = int(parts[2])
        listing.problems.extend(faults)
        video = name_within(root, folder)
        for prefix, numbers in runs.items():
            own = tuple(annotations[stem] for stem in numbers)
            listing.entries.append(
                Entry(
                    name=f"{video}/{prefix}" if prefix and len(runs) > 1 else video,
                    category=leading_letters(folder.name),
                    video=video,
                    source=folder,
                    images=tuple(images[stem] for stem in numbers),
                    label_files=tuple(f"{folder}/{name}" for name in own),
                    read_boxes=partial(_read_folder, folder, own),
                    start=None,
                    numbers=tuple(numbers.values()),
                )
            )
    return listing


def _read_folder(folder: Path, names: tuple[str, ...]) -> np.ndarray:
    boxes, problems = [], []
    for name in names:
        try:
            boxes.append(read_annotation(folder / name))
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise Problems(problems)
    return np.array(boxes, dtype=float)


def read_annotation(path: Path) -> labels.Box:
    """x, y, w, h of the file's one box. The contest counts both edge pixels, so w is xmax - xmin + 1."""
    try:
        document = ElementTree.fromstring(labels.read_bytes(path).lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise UserError(f"{path}: broken XML ({error})") from error
    if document.tag.rpartition("}")[2] != "annotation":
        raise UserError(f"{path}: its root is <{document.tag}>, not <annotation>")
    found = document.findall(".//{*}bndbox")
    if len(found) > 1:
        raise UserError(f"{path}: {len(found)} boxes; several objects in one frame are not supported")
    if not found or not len(found[0]):
        return labels.HIDDEN
    try:
        left, top, right, bottom = (
            float(found[0].findtext("{*}" + tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax")
        )
    except ValueError as error:
        raise UserError(f"{path}: <bndbox> needs a number in each of xmin, ymin, xmax and ymax") from error
    if not any((left, top, right, bottom)):
        return labels.HIDDEN
    if right < left or bottom < top:
        raise UserError(f"{path}: the box has a negative size")
    try:
        return labels.checked_box(left, top, right - left + 1, bottom - top + 1)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
