"""Putting videos together again whose frames an export has dealt to several folders, or has mixed in one."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scnn.data import thumbnails
from scnn.data.clip import Entry
from scnn.data.labels import Labels, Row, Shape
from scnn.data.readers.given_split import split_of_folder
from scnn.data.readers.walking import name_within
from scnn.video.frames import UPLOAD_PREFIX, in_frame_order

ROBOFLOW_ENDING = re.compile(r"(_(jpe?g|png|bmp|webp))?\.rf\.[0-9a-zA-Z]+(?=\.\w+$)", re.IGNORECASE)
# Roboflow writes flight_mp4-0007, and VoTT flight.mp4#t=0.2.
VIDEO_IN_NAME = re.compile(r"(.+?)[._](mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|mts)(-|_|#t=)\d", re.IGNORECASE)
LAST_NUMBER = re.compile(r"\d+(?=\D*\.\w+$)")


class Image(NamedTuple):
    """One image of a labelled folder."""

    folder: int  # its entry's place among those that are regrouped
    frame: int  # within that folder
    path: Path


def regrouped(entries: list[Entry], root: Path) -> tuple[list[Entry], list[str]]:
    """Return the sequences with each video's frames in one, and a note for each split that is set aside for that."""
    families: dict[object, list[Entry]] = {}
    for entry in entries:
        names = entry.source.relative_to(root).parts
        apart_from_splits = tuple(name if split_of_folder(name) is None else "" for name in names)
        has_one_target = entry.images and entry.start is None and not entry.numbers
        families.setdefault(apart_from_splits if has_one_target else id(entry), []).append(entry)
    sequences, notes = [], []
    for folders in families.values():
        videos = _videos_in(folders)
        if videos is None:
            sequences += folders
            continue
        sequences += _entries_for(videos, folders, root)
        if any(len({image.folder for copies in frames for image in copies}) > 1 for frames in videos.values()):
            listed = ", ".join(folder.name for folder in folders)
            notes.append(f"{listed}: these hold frames of one video, so their split would leak. It is not used")
    return sequences, notes


def _videos_in(folders: Sequence[Entry]) -> dict[str, list[list[Image]]] | None:
    """Return each video's frames in order, each with all its copies. Give None if the folders are the videos.

    The frames whose names do not say what video they are from count as one video, under the name "".
    """
    copies: dict[str, list[Image]] = {}
    for number, folder in enumerate(folders):
        for frame, name in enumerate(folder.images):
            copies.setdefault(ROBOFLOW_ENDING.sub("", name), []).append(Image(number, frame, folder.source / name))
    names = in_frame_order(copies)
    is_roboflows = bool(copies) and all(ROBOFLOW_ENDING.search(folder.images[0]) for folder in folders)
    if not is_roboflows and any(len(images) > 1 for images in copies.values()):  # each folder counts its own frames
        return None
    videos: dict[str, list[list[Image]]] = {}
    for name in names:
        video = VIDEO_IN_NAME.match(name)
        videos.setdefault(video[1] if video else "", []).append(copies[name])
    if len(videos) > 1:
        return videos
    if len(folders) == 1:
        return videos if is_roboflows else None
    if "" not in videos or _is_dealt(names, copies):
        return videos
    return _as_they_are(videos, folders) if is_roboflows else None


def _as_they_are(videos: dict[str, list[list[Image]]], folders: Sequence[Entry]) -> dict[str, list[list[Image]]]:
    """Treat each folder as a separate video, and group the augmented copies of each frame in it."""
    return {
        folder.name.replace("/", "-"): [
            mine for copies in videos[""] if (mine := [image for image in copies if image.folder == number])
        ]
        for number, folder in enumerate(folders)
    }


def _is_dealt(names: Sequence[str], copies: dict[str, list[Image]]) -> bool:
    """Tell whether a run of numbered frames leaves a folder and comes back to it."""
    for _, run in groupby(names, key=lambda name: LAST_NUMBER.sub("", UPLOAD_PREFIX.sub("", name))):
        visits = [folder for folder, _ in groupby(copies[name][0].folder for name in run)]
        if len(visits) > len(set(visits)):
            return True
    return False


def _entries_for(videos: dict[str, list[list[Image]]], folders: Sequence[Entry], root: Path) -> list[Entry]:
    source = Path(os.path.commonpath([folder.source for folder in folders]))
    readers = [cache(partial(_read_folder, folder)) for folder in folders]
    stems = {Path(name).stem for folder in folders for name in folder.images}
    label_files: dict[str, list[str]] = {}  # by the stem of the image that they label, or under "" if they label many
    for file in dict.fromkeys(file for folder in folders for file in folder.label_files):
        label_files.setdefault(stem if (stem := Path(file).stem) in stems else "", []).append(file)
    entries = []
    for video, frames in videos.items():
        images = _without_augmented_copies(frames)
        name = video if video and source == root else "/".join(filter(None, [name_within(root, source), video]))
        own_files = [file for image in images for file in label_files.get(image.path.stem, [])]
        splits = {folders[image.folder].split for copies in frames for image in copies}
        entry = replace(
            folders[0],
            name=name,
            video=name,
            category=folders[0].category if len(folders) == 1 else source.name,
            source=source,
            images=tuple(image.path.relative_to(source).as_posix() for image in images),
            label_files=(*own_files, *label_files.get("", [])),
            read_labels=partial(_read, images, readers),
            split=splits.pop() if len(splits) == 1 else None,
        )
        entries.append(entry)
    return entries


def _without_augmented_copies(frames: list[list[Image]]) -> list[Image]:
    """Take one copy of each frame. The export does not say which is the original, so take the smoothest series."""
    if all(len(copies) == 1 for copies in frames):
        return [copies[0] for copies in frames]
    pictures = [thumbnails.of_images([image.path for image in copies]).astype(np.float32) for copies in frames]
    costs, best_before = np.zeros(len(frames[0])), []
    for before, after in pairwise(pictures):
        totals = costs[:, None] + np.abs(before[:, None] - after).mean((2, 3))
        best_before.append(totals.argmin(0))
        costs = totals.min(0)
    choices = [int(costs.argmin())]
    for best in reversed(best_before):
        choices.append(int(best[choices[-1]]))
    return [copies[choice] for copies, choice in zip(frames, reversed(choices), strict=True)]


def _read_folder(folder: Entry, shape: Shape) -> Labels:
    assert folder.read_labels is not None
    return folder.read_labels(shape._replace(frames=len(folder.images), images=folder.images))


def _read(images: list[Image], readers: Sequence[Callable[[Shape], Labels]], shape: Shape) -> Labels:
    any_length = shape._replace(frames=0, images=(), times=())  # so that all videos share one reading of a folder
    tables = {folder: readers[folder](any_length) for folder in {image.folder for image in images}}
    rows: list[Row] = []
    for frame, image in enumerate(images):
        table = tables[image.folder]
        first, stop = np.searchsorted(table.frame, [image.frame, image.frame + 1])
        rows += [row._replace(frame=frame) for row in table.where(np.arange(first, stop)).rows()]
    labelled = [frame for frame, image in enumerate(images) if tables[image.folder].labelled[image.frame]]
    return Labels.of(rows, len(images), labelled)
