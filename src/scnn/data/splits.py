"""Dividing clips into training, validation and test segments. Never by random frame."""

import csv
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from scnn.data.clip import Clip, Entry, Problems
from scnn.data.formats.files import read_text
from scnn.errors import UserError
from scnn.files import digest

PARTS = ("train", "val", "test")
BOUNDARIES = (0.70, 0.85)
LONGEST_STEP = 3  # DAC drops single frame numbers as a rule; a longer step is a cut
DEFAULT = "auto"
ENOUGH_VIDEOS = 10  # with fewer, validation and test would each rest on one video
LABELS = {"time": "same videos, later frames", "video": "held-out videos"}


class Segment(NamedTuple):
    """Adjacent frames of one clip. No snippet leaves its segment."""

    clip: int
    start: int
    stop: int


Split = dict[str, list[Segment]]


def label(method: str) -> str:
    return LABELS.get(method, "the user's list")


def resolved(clips: Sequence[Clip], method: str) -> str:
    if method != "auto":
        return method
    return "video" if len({clip.entry.video for clip in clips}) >= ENOUGH_VIDEOS else "time"


def parts_of(clips: Sequence[Clip], method: str) -> list[np.ndarray]:
    """Each frame's index in PARTS, or -1. `method` is `time`, `video`, or the path of a list."""
    if method == "time":
        return _by_time(clips)
    whole = _by_video(clips) if method == "video" else [clip.entry.part for clip in clips]
    return [np.full(len(clip), part) for clip, part in zip(clips, whole, strict=True)]


def split(clips: Sequence[Clip], method: str) -> Split:
    return segments_of(clips, parts_of(clips, method))


def segments_of(clips: Sequence[Clip], parts: Sequence[np.ndarray]) -> Split:
    result: Split = {name: [] for name in PARTS}
    for index, (clip, part) in enumerate(zip(clips, parts, strict=True)):
        for start, stop in unbroken_runs(clip, part):
            if part[start] >= 0:
                result[PARTS[part[start]]].append(Segment(index, start, stop))
    return result


def unbroken_runs(clip: Clip, parts: np.ndarray | None = None) -> list[tuple[int, int]]:
    """The clip's ranges of frames between long gaps in their numbers, and between the `parts` that they are in."""
    changes = np.diff(clip.entry.numbers or np.arange(len(clip))) > LONGEST_STEP
    if parts is not None:
        changes |= np.diff(parts) != 0
    return list(pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(clip)]))


def _by_time(clips: Sequence[Clip]) -> list[np.ndarray]:
    """Cut each video's timeline once, so a frame that two clips share is in one part for both."""
    places = [clip.start + np.arange(len(clip)) for clip in clips]
    by_video: dict[str, list[np.ndarray]] = {}
    for clip, own in zip(clips, places, strict=True):
        by_video.setdefault(clip.entry.video, []).append(own)
    cuts = {}
    for video, parts in by_video.items():
        timeline = np.unique(np.concatenate(parts))
        cuts[video] = [timeline[max(1, round(len(timeline) * share)) - 1] for share in BOUNDARIES]
    return [np.searchsorted(cuts[clip.entry.video], own) for clip, own in zip(clips, places, strict=True)]


def _by_video(clips: Sequence[Clip]) -> list[int]:
    """Deal the videos out category by category, so that each part gets its share of each. The seed plays no part."""
    categories = {clip.entry.video: clip.entry.category for clip in clips}
    if len(categories) < 3:
        raise UserError(f"data.split=video needs at least 3 videos, and there are {len(categories)}")
    shares, counts, part_of = np.diff([0, *BOUNDARIES, 1]), np.zeros(3), {}
    ordered = sorted(categories, key=lambda video: (categories[video], digest(video)))
    for dealt, video in enumerate(ordered):
        owed = shares * (dealt + 1) - counts
        if len(ordered) - dealt <= (counts == 0).sum():  # no part may stay empty
            owed = counts == 0
        part_of[video] = int(owed.argmax())
        counts[part_of[video]] += 1
    return [part_of[clip.entry.video] for clip in clips]


def _fields(line: str) -> list[str]:
    line = normalize("NFC", line[:10_000]).replace("\\", "/")  # macOS and Windows spell the same name differently
    delimiter = next((delimiter for delimiter in "\t;," if delimiter in line), None)
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.rsplit(None, 1)
    return [field.strip() for field in fields]


def from_list(entries: Sequence[Entry], path: Path) -> list[int]:
    """Lines of `name,part`, where a name is a sequence's or a video's and the part `skip` leaves it out."""
    if not path.is_file():
        raise UserError(f"data.split must be auto, time, video or a list file, and {path} is no file")
    known: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        for name in {entry.name, entry.video, entry.name.rpartition("/")[2]}:
            known.setdefault(normalize("NFC", name), []).append(index)
    codes = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "skip": -1}
    assigned: dict[int, int] = {}
    problems = []
    lines = [(number, line.strip(" \t,;")) for number, line in enumerate(read_text(path).splitlines(), 1)]
    for position, (number, line) in enumerate(
        (number, line) for number, line in lines if line and line[0] != "#" and not line.startswith("sep=")
    ):
        fields = _fields(line)
        part = next((field.lower() for field in reversed(fields) if field.lower() in codes), "")
        others = [field for field in fields if field.lower() != part] or [""]
        name = next((field for field in others if field in known), others[0])
        if part not in codes:
            if position or name in known:  # else it is a header
                problems.append(f"{path}, line {number}: expected a name, then train, val, test or skip: {line[:60]!r}")
        elif name not in known:
            problems.append(f"{path}, line {number}: no sequence or video is named {name!r}")
        elif any([assigned.setdefault(index, codes[part]) != codes[part] for index in known[name]]):  # noqa: C419
            problems.append(f"{path}, line {number}: {name} is already in another part")
    problems += [
        f"{path}: {entry.name} is not listed; give it a part, or skip"
        for i, entry in enumerate(entries)
        if i not in assigned
    ]
    parts_of: dict[str, set[int]] = {}
    for index, code in assigned.items():
        parts_of.setdefault(entries[index].video, set()).add(code)
    problems += [
        f"{path}: the parts of video {v} must stay together" for v, own in parts_of.items() if len(own - {-1}) > 1
    ]
    if problems:
        raise Problems(problems)
    return [assigned[index] for index in range(len(entries))]
