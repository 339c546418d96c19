"""Which frames a checkpoint and its ancestors trained and validated on, so that none of them is ever tested."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scnn.data.clip import Clip
from scnn.data.splits import LEFT_OUT, SPLITS, Split, unbroken_runs
from scnn.files import digest

# As checkpoints store it. A clip's record has the `keys` that recognise it, its `ranges` as [split, start, stop],
# and `dealt`, which says that it was assigned to its split as a whole video.
Lineage = list[dict[str, Any]]
UNSEEN = len(SPLITS)


def _keys(clip: Clip) -> list[str]:
    """List what recognises a clip, the surest first: the same sequence, a copy of its footage, and its place."""
    place = [str(Path(clip.entry.source).resolve()), clip.entry.images[:1], clip.entry.name.rpartition("/")[2]]
    return [digest([clip.content, clip.entry.name]), clip.content, digest(place)]


def merged(first: Lineage, second: Lineage) -> Lineage:
    """Return the records of both, each once."""
    return list({digest(record): record for record in first + second}.values())


def lineage_of(clips: Sequence[Clip], split: Split, whole_videos: bool, ancestry: Lineage) -> Lineage:
    """Record a split. A record repeats what the ancestors saw, since under a new name it is the first to match."""
    records: Lineage = []
    for clip, (before, was_whole) in zip(clips, earlier_splits(clips, ancestry), strict=True):
        runs = unbroken_runs(clip, before)
        ranges = [[int(before[start]), start, stop] for start, stop in runs if before[start] < UNSEEN]
        records.append({"keys": _keys(clip), "dealt": whole_videos and was_whole, "ranges": ranges})
    for number, name in enumerate(SPLITS):
        for clip_number, start, stop in split[name]:
            if [number, start, stop] not in records[clip_number]["ranges"]:
                records[clip_number]["ranges"].append([number, start, stop])
    return records


def earlier_splits(clips: Sequence[Clip], lineage: Lineage) -> list[tuple[np.ndarray, bool]]:
    """For each clip, return the earliest split that each frame was ever in, and whether it was always kept whole."""
    by_key: dict[str, Lineage] = {}
    for record in lineage:
        for key in record["keys"]:
            by_key.setdefault(key, []).append(record)
    histories = []
    for clip in clips:
        records = next((by_key[key] for key in _keys(clip) if key in by_key), [])
        earliest = np.full(len(clip), UNSEEN)
        for record in records:
            for split, start, stop in record["ranges"]:
                earliest[start:stop] = np.minimum(earliest[start:stop], split)
        histories.append((earliest, all(record["dealt"] for record in records)))
    return histories


def respecting(
    assignment: list[np.ndarray], clips: Sequence[Clip], lineage: Lineage, whole_videos: bool
) -> list[np.ndarray]:
    """Correct each frame's split for a lineage.

    A whole video stays where it was, however many are added. Any other frame that would move on is left out.
    """
    histories = earlier_splits(clips, lineage)
    pinned: dict[str, int] = {}
    for clip, (before, was_whole) in zip(clips, histories, strict=True):
        if whole_videos and was_whole and before.min() < UNSEEN:
            pinned[clip.entry.video] = min(int(before.min()), pinned.get(clip.entry.video, UNSEEN))
    corrected = []
    for clip, assigned, (before, _) in zip(clips, assignment, histories, strict=True):
        now = np.full(len(clip), pinned.get(clip.entry.video, assigned))
        corrected.append(np.where(before < now, LEFT_OUT, now))
    return corrected
