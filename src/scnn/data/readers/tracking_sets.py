"""A folder for each sequence, with its frames and a ground-truth file: OTB, VOT, GOT-10k, LaSOT, TLP and MOT."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scnn.data.labels import Labels, Shape
from scnn.data.readers.files import read_text
from scnn.data.readers.rows import read_flags
from scnn.data.readers.text_formats import read_rows
from scnn.data.readers.tree import FRAME_FOLDERS, Footage, Tree
from scnn.errors import UserError
from scnn.publishing import read_ledger
from scnn.video.frames import natural_key

GROUND_TRUTH = re.compile(
    r"(?:ground_?truth(?:_rect)?|gt|boxes|labels?|annotations?)(?:[._](\d+))?\.(?:txt|csv|tsv)", re.IGNORECASE
)
# The first and last labelled frame of the OTB sequences that have more frames than labels.
OTB_RANGES = {"david": (300, 770), "diving": (1, 215), "football1": (1, 74), "freeman3": (1, 460), "freeman4": (1, 283)}
# Files of one flag a frame, and whether a hidden target is a zero there: GOT-10k's two, then LaSOT's.
ABSENCE_FILES = {"absence.label": False, "cover.label": True, "full_occlusion.txt": False, "out_of_view.txt": False}


def find(tree: Tree) -> None:
    """Give each sequence's footage its ground-truth files, of which it has one for each target."""
    for folder, files in tree.files.items():
        candidates = [name for name in files if GROUND_TRUTH.fullmatch(name) and folder / name not in tree.used]
        # Beside ground truth, labels.txt names the classes.
        truths = sorted([name for name in candidates if not _has_vague_name(name)] or candidates, key=natural_key)
        if not truths:
            continue
        home = folder.parent if folder.name == "gt" and folder != tree.root else folder
        children = (home / spelling for name in FRAME_FOLDERS for spelling in (name, name.title(), name.upper()))
        footage = next((tree.folders[place] for place in (*children, home) if place in tree.folders), None)
        videos = [other for other in tree.below.get(home, []) if not other.images and other.source.parent == home]
        if footage is None and len(videos) == 1 and videos[0].source not in tree.claims:
            footage = videos[0]
        if footage is not None and not (truths[0].lower() == "labels.txt" and _names_classes(folder / truths[0])):
            _add(tree, home, folder, truths, footage)
        elif not _has_vague_name(truths[0]) and folder / truths[0] not in tree.predictions:
            messages = tree.listing.notes if truths[0] in read_ledger(folder) else tree.listing.problems
            messages.append(f"{folder / truths[0]}: no frames beside it or in img/, and no video of the same stem")


def _has_vague_name(name: str) -> bool:
    return name.lower().startswith(("label", "annotation"))


def _names_classes(path: Path) -> bool:
    return not re.search(r"\d\W+\d", read_text(path))


def _setting(tree: Tree, path: Path, key: str) -> str | None:
    exists = path.name in tree.files[path.parent]
    match = re.search(rf"^{key}\s*[:=](.+)$", read_text(path), re.MULTILINE) if exists else None
    return match[1].strip() if match else None


def _add(tree: Tree, home: Path, folder: Path, truths: list[str], footage: Footage) -> None:
    if home.name.startswith("GOT-10k_Test_"):
        tree.listing.notes.append(f"{home}: left out, GOT-10k publishes only the first box of its test sequences")
        tree.claims[footage.source] = truths[0]
        return
    files, entry = tree.files[folder], dict[str, Any]()
    if "absence.label" in files or "meta_info.ini" in files:  # GOT-10k
        entry |= {"frame_rate": 10.0, "sizes_vary": True}
    if category := _setting(tree, home / "meta_info.ini", "object_class"):
        entry["category"] = category
    if re.fullmatch(r"[1-9]\d*(\.\d+)?", rate := _setting(tree, home / "seqinfo.ini", "frameRate") or ""):
        entry["frame_rate"] = float(rate)
    length = _setting(tree, home / "seqinfo.ini", "seqLength") or ""
    stated = (int(length), entry.get("frame_rate")) if length.isdecimal() and not footage.images else None
    flags = [folder / name for name in ABSENCE_FILES if name in files]
    classes = [folder / name for name in ("labels.txt",) if name in files and name not in truths]
    for truth in (folder / name for name in truths):
        if len(truths) > 1 and truth.stat().st_size < 3:  # as OTB's Human4 has
            tree.listing.notes.append(f"{truth}: left out, the file is empty")
            continue
        read, number = partial(_read, truth, flags, classes, stated), re.sub(r"\D", "", truth.name)
        images = _published_range(home, truth, footage.images)
        info = [home / "seqinfo.ini"] if stated else []
        tree.add(footage, [truth, *flags, *classes, *info], read, number, images=images, **entry)


def _published_range(home: Path, truth: Path, images: tuple[str, ...]) -> tuple[str, ...]:
    """Return OTB's labelled frames, unless this is another sequence of the same name."""
    if home.name.lower() not in OTB_RANGES:
        return images
    first, last = OTB_RANGES[home.name.lower()]
    rows = sum(bool(line.strip()) for line in read_text(truth).splitlines())
    return images[first - 1 : last] if rows == last - first + 1 != len(images) >= last else images


def _label_step(length: int, rate: float | None, shape: Shape) -> float:
    """Work out from MOT's seqinfo.ini how many of the video's frames pass for each labelled one."""
    if abs(length - shape.frames) <= 1:
        return 1
    step = shape.frame_rate / rate if rate and shape.frame_rate else 1
    step = round(step) if abs(step - round(step)) < 0.01 else step
    if step < 1 or abs(shape.frames / step - length) > 1:
        raise UserError(
            f"seqinfo.ini has {length} frames, and the video {shape.frames}. "
            "Say how many of the video's pass for each labelled one with data.label_every="
        )
    return step


def _read(
    truth: Path, flag_files: list[Path], classes: list[Path], stated: tuple[int, float | None] | None, shape: Shape
) -> Labels:
    if stated and shape.label_every is None:
        shape = shape._replace(label_every=_label_step(*stated, shape))
    flags = {path: (read_flags(path) == 0) == ABSENCE_FILES[path.name] for path in flag_files}
    for path, values in flags.items():
        if len(values) != shape.frames:
            raise UserError(f"{path}: {len(values)} flags for the {shape.frames} frames")
    names = [line.strip() for path in classes for line in read_text(path).splitlines()]
    return read_rows(truth, shape, np.any(list(flags.values()), axis=0) if flags else None, names)
