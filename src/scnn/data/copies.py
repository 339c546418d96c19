"""Finding the clips that show the same footage, so that a split keeps them together.

Clips from one fixed camera share their background, so copies are known by what changes in them. Short digests of
the changes propose a few clips, and only those are compared.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scnn.data.clip import Clip
from scnn.data.thumbnails import SIDE
from scnn.files import digest, read_json, write_json
from scnn.provenance import package_code

LAG = 8  # a change is the difference of two frames so far apart
NOISE_LEVELS = 3  # of 255. Compression mostly changes a thumbnail by less
SAMPLED_FRAMES = 32  # that stand for a whole clip, whatever its frame rate
SKETCH_SIZE = 256  # numbers that stand for their changes
HASHES, BITS = 4, 20  # for the change after each frame
CANDIDATES = 3  # that a clip is compared with, as a whole and in part
LEAST_SHARED_FRAMES = 24  # of clips that overlap
LEAST_SHARE = 0.2  # of the shorter clip. Cuts that merely meet with some slack are no copies
MOST_DIFFERENCE = 5  # levels, on average between the pictures of two copies
LEAST_CORRELATION = 0.85  # between their changes
# Compression distorts faint changes. Whole clips may therefore agree less, if their pictures hardly differ.
FAINT_MEAN_DIFFERENCE, FAINT_PEAK_DIFFERENCE, LEAST_FAINT_CORRELATION = 1.5, 16, 0.35


class Copy(NamedTuple):
    """Frame f of the clip `copy` shows frame `offset + f * step` of the earlier clip `original`."""

    original: int
    copy: int
    offset: int
    step: float


def with_copies_joined(clips: Sequence[Clip], memory: Path) -> tuple[list[Clip], list[str]]:
    """Put each copy on the timeline of its original's video. Also return a note that says so."""
    code = package_code("data/copies.py", "data/thumbnails.py")
    remembered = memory / f"{digest([[clip.fingerprint for clip in clips], code])}.json"
    if (found := read_json(remembered).get("copies")) is None:
        write_json(remembered, {"copies": (found := _find_copies(clips))})
    joined, pairs = list(clips), []
    for original, number, offset, step in found:
        first, copy = joined[original], joined[number]
        is_same_video = first.entry.video == copy.entry.video
        if is_same_video and copy.entry.start is not None:  # the dataset has placed them both
            continue
        start, stretch = first.start + offset * first.step, step * first.step / copy.step
        moving = [at for at, clip in enumerate(joined) if clip.entry.video == copy.entry.video]
        for at in [number] if is_same_video else moving:
            clip = joined[at]
            entry, shifted = replace(clip.entry, video=first.entry.video), (clip.start - copy.start) * stretch
            joined[at] = replace(clip, entry=entry, start=round(start + shifted), step=clip.step * stretch)
        pairs.append(f"{copy.entry.name} shows the footage of {first.entry.name}")
    more = f", and there are {len(pairs) - 1} more such copies" if pairs[1:] else ""
    return joined, [f"{pairs[0]}{more}. A copy and its original count as one video"] if pairs else []


def _find_copies(clips: Sequence[Clip]) -> list[Copy]:
    @lru_cache(maxsize=2 * CANDIDATES)
    def thumbnails(number: int) -> np.ndarray:
        return clips[number].read_thumbnails().reshape(-1, SIDE * SIDE)

    copies: dict[tuple[int, int], Copy] = {}
    whole_copies, excerpts, first_with_files = _WholeCopies(len(clips)), _Excerpts(), dict[str, int]()
    for number, clip in enumerate(clips):
        frames = thumbnails(number)
        original = first_with_files.setdefault(clip.fingerprint, number)
        # A still scene has no change, but a copy of its files is a copy. Blank frames show no footage.
        if original != number and np.ptp(frames, axis=1).any():
            copies[original, number] = Copy(original, number, 0, 1.0)
            continue
        for original, offset in excerpts.candidates(number, frames):
            if _show_the_same(thumbnails(original), frames, offset):
                copies.setdefault((original, number), Copy(original, number, offset, 1.0))
        for original in whole_copies.candidates(number, _sampled(frames)):
            first, second = _at_one_rate(thumbnails(original), frames)
            if _show_the_same(_sampled(first), _sampled(second), 0):
                copies.setdefault((original, number), Copy(original, number, 0, len(clips[original]) / len(clip)))
    return list(copies.values())


class _WholeCopies:
    """Proposes the earlier clips whose changes, from start to end, are most like a clip's."""

    def __init__(self, count: int) -> None:
        self.signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (SAMPLED_FRAMES - LAG, SIDE * SIDE))
        self.sketches = np.zeros((count, SKETCH_SIZE), np.float32)

    def candidates(self, number: int, sampled: np.ndarray) -> list[int]:
        sketch = (_changes(sampled) * self.signs).reshape(-1, SKETCH_SIZE).sum(0)  # this roughly keeps correlations
        self.sketches[number] = sketch / max(np.linalg.norm(sketch), 1e-9)
        correlations = self.sketches[:number] @ self.sketches[number]
        likely = np.flatnonzero(correlations > 0.7 * LEAST_FAINT_CORRELATION)
        return likely[np.argsort(-correlations[likely])[:CANDIDATES]].tolist()


class _Excerpts:
    """Proposes the earlier clips that share hashes of single changes with a clip, each with the offset between them."""

    def __init__(self) -> None:
        self.directions = np.random.default_rng(0).standard_normal((SIDE * SIDE, HASHES * BITS), np.float32)
        self.first_with: list[dict[int, tuple[int, int]]] = [{} for _ in range(HASHES)]  # a clip and its frame

    def candidates(self, number: int, frames: np.ndarray) -> list[tuple[int, int]]:
        changes, votes = _changes(frames), Counter[tuple[int, int]]()
        hashes = (changes @ self.directions > 0).reshape(-1, HASHES, BITS) @ (1 << np.arange(BITS))
        for frame in np.flatnonzero(changes.any(1)).tolist():
            for first_with, value in zip(self.first_with, hashes[frame].tolist(), strict=True):
                original, its_frame = first_with.setdefault(value, (number, frame))
                if original != number:
                    votes[original, its_frame - frame] += 1
        return [candidate for candidate, count in votes.most_common(CANDIDATES) if count > 1]


def _at_one_rate(*clips: np.ndarray) -> list[np.ndarray]:
    """Drop frames from the longer clip, as a change of the frame rate would."""
    count = min(map(len, clips))
    return [frames[(np.arange(count) * len(frames) / count).round().astype(int)] for frames in clips]


def _sampled(frames: np.ndarray) -> np.ndarray:
    return frames[((np.arange(SAMPLED_FRAMES) + 0.5) / SAMPLED_FRAMES * len(frames)).astype(int)]


def _changes(thumbnails: np.ndarray) -> np.ndarray:
    """Return what changes after each frame, without noise and without a change in the brightness of it all."""
    changes = thumbnails[LAG:].astype(np.float32) - thumbnails[:-LAG]
    changes -= changes.mean(1, keepdims=True)
    return changes - changes.clip(-NOISE_LEVELS, NOISE_LEVELS)


def _show_the_same(original: np.ndarray, copy: np.ndarray, offset: int) -> bool:
    is_whole = offset == 0 and len(original) == len(copy)
    least_shared = max(LEAST_SHARED_FRAMES, LEAST_SHARE * min(len(original), len(copy)))
    original, copy = original[max(0, offset) :], copy[max(0, -offset) :]
    shared = min(len(original), len(copy))
    original, copy = original[:shared], copy[:shared]
    if shared < least_shared:
        return False
    difference = np.abs(original.astype(np.int16) - copy)
    if difference.mean() > MOST_DIFFERENCE:
        return False
    is_faint = difference.mean() <= FAINT_MEAN_DIFFERENCE and np.median(difference.max(1)) <= FAINT_PEAK_DIFFERENCE
    least = LEAST_FAINT_CORRELATION if is_whole and is_faint else LEAST_CORRELATION
    first, second = _changes(original), _changes(copy)
    return bool(np.vdot(first, second) > least * np.linalg.norm(first) * np.linalg.norm(second))
