"""Any tree of videos with box files, and of frame folders with ground-truth files."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from scnn.data import labels
from scnn.data.clip import Entry, Listing
from scnn.data.footage import VIDEO_SUFFIXES, image_names, natural_key
from scnn.data.layouts.tree import TEXT_SUFFIXES, name_within, walk
from scnn.errors import UserError
from scnn.publishing import read_ledger

GROUND_TRUTH = re.compile(r"(?:ground_?truth(?:_rect)?|gt|boxes)(?:[._](\d+))?\.(?:txt|csv|tsv)", re.IGNORECASE)
FRAME_FOLDERS = ("img", "color", "imgs", "images", "frames")
# `car16_2` is part 2 of video `car16`, but `flight_2` is a video of its own.
PART = re.compile(r"(.*[^\W\d_]\d+)_\d{1,2}")
# The first and last labelled frame of the OTB sequences that have more frames than labels.
OTB_RANGES = {"david": (300, 770), "diving": (1, 215), "football1": (1, 74), "freeman3": (1, 460), "freeman4": (1, 283)}
# Files of one flag a frame, and whether a hidden target is a zero there: GOT-10k's two, then LaSOT's.
ABSENCE_FILES = {"absence.label": False, "cover.label": True, "full_occlusion.txt": False, "out_of_view.txt": False}


def find(root: Path) -> Listing:
    listing = Listing([], [], [])
    files_of = dict(walk(root, listing.problems, listing.notes))
    used: set[Path] = set()
    for folder, files in files_of.items():
        claimed = _find_videos(root, folder, files, listing)
        truths = sorted(
            (name for name in files if GROUND_TRUTH.fullmatch(name) and name not in claimed), key=natural_key
        )
        if not truths:
            continue
        children = [child for name in FRAME_FOLDERS for child in (name, name.title(), name.upper())]
        places = [
            place for place in (*(folder / child for child in children), folder) if image_names(files_of.get(place, []))
        ]
        if not places:
            (listing.notes if truths[0] in read_ledger(folder) else listing.problems).append(
                f"{folder / truths[0]}: no frames beside it or in img/, and no video of the same stem"
            )
            continue
        used.add(places[0])
        _find_sequences(root, folder, files, truths, places[0], image_names(files_of[places[0]]), listing)
    for folder, files in files_of.items():
        if folder not in used and len(images := image_names(files)) > 1:
            hint = "; for one XML file a frame use data=dac" if any(name.endswith(".xml") for name in files) else ""
            listing.notes.append(f"{folder}: left out, {len(images)} images without a ground-truth file{hint}")
    return listing


def _find_videos(root: Path, folder: Path, files: list[str], listing: Listing) -> set[str]:
    """List the folder's videos, and return the label files that they take."""
    videos = sorted(
        (Path(name) for name in files if name.lower().endswith(VIDEO_SUFFIXES)), key=lambda v: natural_key(v.name)
    )
    if not videos:
        return set()
    by_stem: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.lower().endswith(TEXT_SUFFIXES):
            by_stem.setdefault(Path(name).stem.casefold(), []).append(name)
    claimed: set[str] = set()
    for video in videos:
        found = by_stem.get(video.stem.casefold(), [])
        found = [name for name in found if Path(name).stem == video.stem] or found
        if not found:
            listing.notes.append(f"{folder / video}: left out, no box file {video.stem}.txt or {video.stem}.csv")
        elif len(found) > 1 or found[0] in claimed:
            listing.problems.append(
                f"{folder / video}: more than one video or box file has this stem; keep one of each"
            )
        else:
            name, part = name_within(root, folder / video.stem), PART.fullmatch(video.stem)
            whole = name_within(root, folder / part[1]) if part else name
            read, files_read = partial(labels.read_boxes, folder / found[0]), (str(folder / found[0]),)
            listing.entries.append(Entry(name, folder / video, read, files_read, folder.name, whole, start=None))
        claimed.update(found)
    orphans = [
        name for names in by_stem.values() for name in names if name not in claimed and not GROUND_TRUTH.fullmatch(name)
    ]
    listing.notes.extend(f"{folder / name}: not read, no video of the same stem" for name in orphans)
    return claimed


def _find_sequences(
    root: Path, folder: Path, files: list[str], truths: list[str], source: Path, images: list[str], listing: Listing
) -> None:
    if folder.name.startswith("GOT-10k_Test_"):
        listing.notes.append(f"{folder}: left out, GOT-10k publishes only the first box of its test sequences")
        return
    flags = tuple(name for name in ABSENCE_FILES if name in files)
    base, part = name_within(root, folder), PART.fullmatch(folder.name)
    video = base.removesuffix(folder.name) + part[1] if part and len(truths) == 1 else base
    category = _object_class(folder, files) or (folder if folder == root else folder.parent).name
    for truth in truths:
        number = re.sub(r"\D", "", truth)
        if len(truths) > 1 and (folder / truth).stat().st_size < 3:  # as OTB's Human4 has
            listing.notes.append(f"{folder / truth}: left out, the file is empty")
            continue
        read = partial(_read_with_flags, folder, truth, flags)
        own = _published_range(folder, truth, images)
        name, start = f"{base}.{number}" if number else base, 0 if len(truths) > 1 else None
        files_read = tuple(str(folder / file) for file in (truth, *flags))
        listing.entries.append(Entry(name, source, read, files_read, category, video, tuple(own), start=start))


def _published_range(folder: Path, truth: str, images: list[str]) -> list[str]:
    """OTB's labelled frames, unless this is another sequence of the same name."""
    if folder.name.lower() not in OTB_RANGES:
        return images
    first, last = OTB_RANGES[folder.name.lower()]
    try:
        is_otb = len(labels.read_boxes(folder / truth)) == last - first + 1 != len(images) >= last
    except UserError:
        return images  # reported when the labels are read
    return images[first - 1 : last] if is_otb else images


def _object_class(folder: Path, files: list[str]) -> str | None:
    if "meta_info.ini" not in files:
        return None
    found = re.search(r"^object_class:(.+)$", (folder / "meta_info.ini").read_text(errors="replace"), re.MULTILINE)
    return found[1].strip() if found else None


def _read_with_flags(folder: Path, truth: str, flag_files: tuple[str, ...]) -> np.ndarray:
    flags = {name: (labels.read_flags(folder / name) == 0) == ABSENCE_FILES[name] for name in flag_files}
    shortest = min(map(len, flags.values()), default=0)
    hidden = np.any([values[:shortest] for values in flags.values()], axis=0) if flags else None
    boxes = labels.read_boxes(folder / truth, hidden)
    for name, values in flags.items():
        if len(values) != len(boxes):
            raise UserError(f"{folder / name}: {len(values)} flags for the {len(boxes)} boxes in {truth}")
    return boxes
