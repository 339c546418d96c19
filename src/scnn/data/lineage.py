"""Which frames a checkpoint and its ancestors trained and validated on, so that none of them is ever tested."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scnn.data.clip import Clip
from scnn.data.splits import PARTS, Split, unbroken_runs
from scnn.files import digest

# For each clip: its `keys`, whether it was `dealt` as a whole video, and its `ranges` as [part, start, stop].
Lineage = list[dict[str, Any]]
UNSEEN = len(PARTS)


def _keys(clip: Clip) -> list[str]:
    """From the surest match on: the same sequence, its footage renamed or copied, and other footage in its place."""
    place = [str(Path(clip.entry.source).resolve()), clip.entry.images[:1], clip.entry.name.rpartition("/")[2]]
    return [digest([clip.content, clip.entry.name]), clip.content, digest(place)]


def lineage_of(clips: Sequence[Clip], split: Split, dealt: bool, ancestry: Lineage) -> Lineage:
    """A clip's record repeats what its ancestors met, since under a new name it is the one that matches first."""
    records: Lineage = []
    for clip, (before, whole) in zip(clips, earlier_parts(clips, ancestry), strict=True):
        ranges = [
            [int(before[start]), start, stop] for start, stop in unbroken_runs(clip, before) if before[start] < UNSEEN
        ]
        records.append({"keys": _keys(clip), "dealt": dealt and whole, "ranges": ranges})
    for part, name in enumerate(PARTS):
        for index, start, stop in split[name]:
            if [part, start, stop] not in records[index]["ranges"]:
                records[index]["ranges"].append([part, start, stop])
    return records


def earlier_parts(clips: Sequence[Clip], lineage: Lineage) -> list[tuple[np.ndarray, bool]]:
    """For each clip, the earliest part that each frame was ever in, and whether the clip was always dealt whole."""
    by_key: dict[str, Lineage] = {}
    for record in lineage:
        for key in record["keys"]:
            by_key.setdefault(key, []).append(record)
    found = []
    for clip in clips:
        records = next((by_key[key] for key in _keys(clip) if key in by_key), [])
        parts = np.full(len(clip), UNSEEN)
        for part, start, stop in (own for record in records for own in record["ranges"]):
            parts[start:stop] = np.minimum(parts[start:stop], part)
        found.append((parts, all(record["dealt"] for record in records)))
    return found


def respecting(parts: list[np.ndarray], clips: Sequence[Clip], lineage: Lineage, dealt: bool) -> list[np.ndarray]:
    """Dealt videos stay where they were, however many are added. Otherwise a frame that would move on is left out."""
    earlier = earlier_parts(clips, lineage)
    pinned: dict[str, int] = {}
    for clip, (before, whole) in zip(clips, earlier, strict=True):
        if dealt and whole and before.min() < UNSEEN:
            pinned[clip.entry.video] = min(int(before.min()), pinned.get(clip.entry.video, UNSEEN))
    moved = (np.full(len(clip), pinned.get(clip.entry.video, now)) for clip, now in zip(clips, parts, strict=True))
    return [np.where(before < now, -1, now) for now, (before, _) in zip(moved, earlier, strict=True)]
