"""Any tree of videos and folders of frames, with labels in any of the formats."""

import re
from dataclasses import replace
from pathlib import Path

from scnn.data.clip import Entry, Listing
from scnn.data.readers import (
    anti_uav,
    coco,
    cvat,
    deeplabcut,
    detrac,
    label_studio,
    named_files,
    tracking_sets,
    voc,
    yolo,
)
from scnn.data.readers.files import read_json, read_xml, reading
from scnn.data.readers.given_split import with_given_split
from scnn.data.readers.regrouping import regrouped
from scnn.data.readers.text_formats import TEXT_FORMATS
from scnn.data.readers.tree import LABEL_SUFFIXES, Footage, Tree
from scnn.errors import UserError, require_choice
from scnn.video.frames import natural_key

# Each reader under the name that `data.format=` gives it.
FOLDER_FORMATS = {"deeplabcut": deeplabcut.find, "voc": voc.find, "yolo": yolo.find}
DOCUMENTS = {"cvat": cvat, "coco": coco, "anti_uav": anti_uav, "label_studio": label_studio, "detrac": detrac}
FORMATS = (*TEXT_FORMATS, *FOLDER_FORMATS, *DOCUMENTS)
UNREADABLE_LABELS = (".mat", ".h5", ".xls", ".xlsx", ".ods", ".npy", ".npz", ".pkl", ".jsonl", ".slp", ".vbb", ".xgtf")
CAMERA = re.compile(r"(?<![^\W_])(infrared|visible|thermal|ir|rgb)(?![^\W_])", re.IGNORECASE)


def find(root: Path, predictions: bool = False, format: str | None = None) -> Listing:
    """List the labelled footage under a folder. With `predictions`, a detector's output serves where labels lack.

    With a `format`, only its files are read.
    """
    if format is not None:
        require_choice("data.format", format, FORMATS)
    tree = Tree(root)
    unread = _claim_footage(tree, format)
    if predictions:
        tree.admit_predictions()
        unread += _claim_footage(tree, format)
    tree.listing.notes[:0] = _unread_predictions(tree)
    entries, problems, notes = tree.listing
    unlabelled = [footage for footage in tree.footage if footage.source not in tree.claims and len(footage.images) != 1]
    # A file that cannot be used stops the run only if some footage near it is left without labels.
    for path, message in unread:
        near = any(footage.source not in tree.claims for footage in tree.below.get(path.parent.parent, []))
        (problems if near or not entries else notes).append(message)
    for footage in unlabelled:
        what = (
            f"{len(footage.images)} images without labels"
            if footage.images
            else f"no labels such as {footage.home.name}.txt"
        )
        notes.append(f"{footage.source}: left out, {what}")
    with_videos = {footage.source.parent for footage in tree.footage if not footage.images}
    orphans = [path for path in tree.unused((".txt", ".csv", ".tsv")) if path.parent in with_videos]
    notes += [f"{path}: not read, no video of the same stem" for path in orphans]
    if unlabelled or not entries:
        notes += _unknown_files(tree, orphans, format)
    entries, leaks = regrouped(with_given_split(sorted(entries, key=_order), tree), root)
    return Listing(_with_cameras_joined(entries), list(dict.fromkeys(problems)), list(dict.fromkeys(notes + leaks)))


def _claim_footage(tree: Tree, format: str | None) -> list[tuple[Path, str]]:
    """Let each reader take the files of its format. Return the documents that could not be read, with the reason."""
    reads_text = format is None or format in TEXT_FORMATS
    if reads_text:
        named_files.beside_videos(tree)
        named_files.as_kitti_has_them(tree)
        tracking_sets.find(tree)
    for name, finder in FOLDER_FORMATS.items():
        if format in (None, name):
            finder(tree)
    unread = _claim_documents(tree, [name for name in DOCUMENTS if format in (None, name)])
    if reads_text:
        named_files.in_other_folders(tree)
    return unread


def _unknown_files(tree: Tree, named_already: list[Path], format: str | None) -> list[str]:
    """Name the files that may hold the missing labels."""
    paths = [path for path in tree.unused((*LABEL_SUFFIXES, *UNREADABLE_LABELS)) if path not in named_already]
    paths = [path for path in paths if not re.match("readme|licen[cs]e", path.name, re.IGNORECASE)]
    if not paths:
        return []
    files = ", ".join(map(str, paths[:3])) + (f" and {len(paths) - 3} more" if paths[3:] else "")
    reason = f"it is not in data.format={format}" if format else "no reader knows its format, or it names no footage"
    return [f"{files}: not read, as {reason}"]


def _with_cameras_joined(entries: list[Entry]) -> list[Entry]:
    """Put sequences on one timeline whose names differ only in the camera, as Anti-UAV's two views of a flight do."""
    by_scene: dict[str, list[Entry]] = {}
    for entry in entries:
        by_scene.setdefault(CAMERA.sub("", entry.name), []).append(entry)
    joined = []
    for entry in entries:
        first, *others = by_scene[CAMERA.sub("", entry.name)]
        joined.append(replace(entry, video=first.video, start=0) if others else entry)
    return joined


def _unread_predictions(tree: Tree) -> list[str]:
    """Write one note for each folder, since YOLO has a file for each frame."""
    read = {Path(file) for entry in tree.listing.entries for file in entry.label_files}
    advice = "" if tree.reads_predictions else " It serves as labels only with data.predictions=true"
    by_folder: dict[Path, list[Path]] = {}
    for path in sorted(tree.predictions - read):
        by_folder.setdefault(path.parent, []).append(path)
    notes = []
    for first, *others in by_folder.values():
        files = f"{first} and {len(others)} more" if others else first
        notes.append(f"{files}: not read, a detector's output, with confidences other than 0 and 1.{advice}")
    return notes


def _order(entry: Entry) -> tuple[object, ...]:
    """Folder by folder, its videos first. The parts of a video follow each other on its timeline in this order."""
    folder = Footage(entry.source, entry.images).home if entry.images else entry.source.parent
    return [natural_key(part) for part in folder.parts], bool(entry.images), natural_key(entry.name)


def _claim_documents(tree: Tree, formats: list[str]) -> list[tuple[Path, str]]:
    unread = []
    for path in tree.unused((".json", ".xml")) if formats else ():
        try:
            document = read_json(path) if path.suffix.lower() == ".json" else read_xml(path)
        except UserError as error:
            if "Extra data" not in str(error):  # a log in JSON lines is no label file
                unread.append((path, str(error)))
            continue
        try:
            for name in formats:
                with reading(path, name):
                    if DOCUMENTS[name].claim(document, path, tree):
                        break
        except UserError as error:
            unread.append((path, str(error)))
    return unread
