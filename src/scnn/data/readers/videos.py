"""Any tree of videos and folders of frames, with labels in any of the formats."""

from pathlib import Path

from scnn.data.clip import Entry, Listing
from scnn.data.readers import anti_uav, coco, cvat, label_studio, named_files, tracking_sets, voc, yolo
from scnn.data.readers.files import read_json, read_xml, reading
from scnn.data.readers.tree import Footage, Tree
from scnn.errors import UserError
from scnn.video.frames import natural_key

DOCUMENTS = {"CVAT": cvat, "COCO": coco, "Anti-UAV": anti_uav, "Label Studio": label_studio}


def find(root: Path, predictions: bool = False) -> Listing:
    """List the labelled footage under a folder. With `predictions`, a detector's output serves where labels lack."""
    tree = Tree(root)
    unread = _claim_footage(tree)
    if predictions:
        tree.admit_predictions()
        unread += _claim_footage(tree)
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
    return Listing(sorted(entries, key=_order), list(dict.fromkeys(problems)), list(dict.fromkeys(notes)))


def _claim_footage(tree: Tree) -> list[tuple[Path, str]]:
    """Let each reader take the files of its format. Return the documents that could not be read, with the reason."""
    for finder in (named_files.beside_videos, tracking_sets.find, voc.find, yolo.find):
        finder(tree)
    unread = _claim_documents(tree)
    named_files.in_other_folders(tree)
    return unread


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


def _claim_documents(tree: Tree) -> list[tuple[Path, str]]:
    unread = []
    for path in tree.unused((".json", ".xml")):
        try:
            document = read_json(path) if path.suffix.lower() == ".json" else read_xml(path)
        except UserError as error:
            if "Extra data" not in str(error):  # a log in JSON lines is no label file
                unread.append((path, str(error)))
            continue
        try:
            for name, reader in DOCUMENTS.items():
                with reading(path, name):
                    if reader.claim(document, path, tree):
                        break
        except UserError as error:
            unread.append((path, str(error)))
    return unread
