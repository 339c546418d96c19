"""Dividing clips into training, validation and test segments. Never by random frame."""

import csv
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from scnn.data.clip import Clip, Entry, Problems
from scnn.data.readers.files import read_text
from scnn.errors import UserError
from scnn.files import digest

SPLITS = ("train", "val", "test")
TEST, LEFT_OUT = SPLITS.index("test"), -1
SPELLINGS = {
    "train": 0,
    "training": 0,
    "val": 1,
    "valid": 1,
    "validation": 1,
    "test": TEST,
    "testing": TEST,
    "skip": LEFT_OUT,
}
BOUNDARIES = (0.70, 0.85)
LONGEST_STEP = 3  # DAC drops single frame numbers as a rule; a longer step is a cut
AUTO = "auto"
ENOUGH_VIDEOS = 10  # with fewer, validation and test would each rest on one video
METHODS = {"time": "same videos, later frames", "video": "held-out videos", "own": "held-out clips"}


class Segment(NamedTuple):
    """Adjacent frames of one clip. No snippet leaves its segment."""

    clip: int
    start: int
    stop: int


Split = dict[str, list[Segment]]


def describe(method: str) -> str:
    """Say in words how a value of `data.split` divides the frames."""
    return METHODS.get(method, "the user's list")


def resolved(clips: Sequence[Clip], method: str) -> str:
    """Replace `auto` by the method that suits these clips."""
    if method != AUTO:
        return method
    if has_given_split(clips) and not leak_in_given(clips):
        return "own"
    return "video" if len({clip.entry.video for clip in clips}) >= ENOUGH_VIDEOS else "time"


def has_given_split(clips: Sequence[Clip]) -> bool:
    """Tell whether the dataset gives each clip a split, and holds some out."""
    numbers = {clip.entry.split for clip in clips}
    return None not in numbers and 0 in numbers and len(numbers) > 1


def leak_in_given(clips: Sequence[Clip]) -> str:
    """Name two clips of one video that were given different splits, if there are any."""
    first_of: dict[str, Entry] = {}
    for entry in (clip.entry for clip in clips):
        if (first := first_of.setdefault(entry.video, entry)).split != entry.split:
            return f"{first.name} and {entry.name} are in different splits, and show one video"
    return ""


def assign(clips: Sequence[Clip], method: str) -> list[np.ndarray]:
    """Return each frame's place in SPLITS, for each clip. `method` is one of METHODS, or the path of a list."""
    if method == "time":
        return _by_time(clips)
    if method == "video":
        return [np.full(len(clip), number) for clip, number in zip(clips, _by_video(clips), strict=True)]
    if method == "own" and not has_given_split(clips):
        raise UserError("data.split=own needs whole videos in folders such as train/ and test/; use data.split=auto")
    if leak := leak_in_given(clips):
        raise UserError(f"data.split={method} would leak: {leak}. Keep them together, or use data.split=auto")
    assignment = [np.full(len(clip), clip.entry.split) for clip in clips]
    return _with_three_splits(clips, assignment) if method == "own" else assignment


def _with_three_splits(clips: Sequence[Clip], assignment: list[np.ndarray]) -> list[np.ndarray]:
    """If a dataset holds out only one split, test on that, and validate on some of its training videos."""
    if len({clip.entry.split for clip in clips}) == len(SPLITS):
        return assignment
    training = [clip for clip in clips if clip.entry.split == 0]
    has_enough = len({clip.entry.video for clip in training}) >= ENOUGH_VIDEOS
    divided = iter(assign(training, "video" if has_enough else "time"))
    # What that method would test on validates here, and the rest trains.
    return [np.full(len(clip), TEST) if clip.entry.split else (next(divided) == TEST).astype(int) for clip in clips]


def split(clips: Sequence[Clip], method: str) -> Split:
    """Divide clips into the segments of each split."""
    return segments_of(clips, assign(clips, method))


def segments_of(clips: Sequence[Clip], assignment: Sequence[np.ndarray]) -> Split:
    """Collect the adjacent frames that are assigned to the same split."""
    segments: Split = {name: [] for name in SPLITS}
    for number, (clip, assigned) in enumerate(zip(clips, assignment, strict=True)):
        for start, stop in unbroken_runs(clip, assigned):
            if assigned[start] != LEFT_OUT:
                segments[SPLITS[assigned[start]]].append(Segment(number, start, stop))
    return segments


def count_frames(segments: Sequence[Segment]) -> int:
    """Count the frames in some segments."""
    return sum(segment.stop - segment.start for segment in segments)


def unbroken_runs(clip: Clip, assigned: np.ndarray | None = None) -> list[tuple[int, int]]:
    """Cut a clip's frames into ranges, at long gaps in their numbers and wherever the `assigned` split changes."""
    changes = np.diff(clip.entry.numbers or np.arange(len(clip))) > LONGEST_STEP
    if assigned is not None:
        changes |= np.diff(assigned) != 0
    return list(pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(clip)]))


def _by_time(clips: Sequence[Clip]) -> list[np.ndarray]:
    """Cut each video's timeline once, so a frame that two clips share is in one split for both."""
    places = [clip.start + clip.step * np.arange(len(clip)) for clip in clips]
    by_video: dict[str, list[np.ndarray]] = {}
    for clip, frames in zip(clips, places, strict=True):
        by_video.setdefault(clip.entry.video, []).append(frames)
    cuts = {}
    for video, pieces in by_video.items():
        timeline = np.unique(np.concatenate(pieces))
        cuts[video] = [timeline[max(1, round(len(timeline) * share)) - 1] for share in BOUNDARIES]
    return [np.searchsorted(cuts[clip.entry.video], frames) for clip, frames in zip(clips, places, strict=True)]


def _by_video(clips: Sequence[Clip]) -> list[int]:
    """Assign the videos category by category, so that each split gets its share of each. The seed plays no part."""
    categories = {clip.entry.video: clip.entry.category for clip in clips}
    if len(categories) < 3:
        raise UserError(f"data.split=video needs at least 3 videos, and there are {len(categories)} without copies")
    shares, counts, split_of = np.diff([0, *BOUNDARIES, 1]), np.zeros(3), {}
    ordered = sorted(categories, key=lambda video: (categories[video], digest(video)))
    for done, video in enumerate(ordered):
        owed = shares * (done + 1) - counts
        if len(ordered) - done <= (counts == 0).sum():  # no split may stay empty
            owed = counts == 0
        split_of[video] = int(owed.argmax())
        counts[split_of[video]] += 1
    return [split_of[clip.entry.video] for clip in clips]


def _fields(line: str) -> list[str]:
    line = normalize("NFC", line[:10_000]).replace("\\", "/")  # macOS and Windows spell the same name differently
    delimiter = next((delimiter for delimiter in "\t;," if delimiter in line), None)
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.rsplit(None, 1)
    return [field.strip() for field in fields]


def from_list(entries: Sequence[Entry], path: Path) -> list[int]:
    """Read each sequence's split from lines of `name,split`. A name is a sequence's or a video's."""
    if not path.is_file():
        raise UserError(f"data.split must be auto, time, video, own or a list file, and {path} is no file")
    named: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        for name in {entry.name, entry.video, entry.name.rpartition("/")[2]}:
            named.setdefault(normalize("NFC", name), []).append(index)
    lines = [(number, line.strip(" \t,;")) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith(("#", "sep="))]
    assigned: dict[int, int] = {}
    problems = []
    for number, line in lines:
        fields, place = _fields(line), f"{path}, line {number}"
        word = next((field.lower() for field in reversed(fields) if field.lower() in SPELLINGS), "")
        others = [field for field in fields if field.lower() != word] or [""]
        name = next((field for field in others if field in named), others[0])
        if word not in SPELLINGS:
            if number != lines[0][0] or name in named:  # else it is a header
                problems.append(f"{place}: expected a name, then train, val, test or skip: {line[:60]!r}")
        elif name not in named:
            problems.append(f"{place}: no sequence or video is named {name!r}")
        elif {assigned.setdefault(index, SPELLINGS[word]) for index in named[name]} != {SPELLINGS[word]}:
            problems.append(f"{place}: {name} is already in another split")
    splits_of_video: dict[str, set[int]] = {}
    for index, entry in enumerate(entries):
        if index not in assigned:
            problems.append(f"{path}: {entry.name} is not listed; give it a split, or skip")
        elif assigned[index] != LEFT_OUT:
            splits_of_video.setdefault(entry.video, set()).add(assigned[index])
    divided = [video for video, numbers in splits_of_video.items() if len(numbers) > 1]
    problems += [f"{path}: the parts of video {video} must stay together" for video in divided]
    if problems:
        raise Problems(problems)
    return [assigned[index] for index in range(len(entries))]
