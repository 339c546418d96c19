"""The path of the target: candidates on key frames, the best chain of them, and the aligned way between."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scnn.linking import Linker
from scnn.schemes.follow.aligning import UNLIKE, Track, between
from scnn.schemes.follow.windows import overlaps, size_of
from scnn.schemes.streaming import FrameLike

CONFIDENCE, FINDER_CHANCE = 4, 5  # a row's columns after its box: the window network's word, and the finder's
FRESH = 3  # of the finder's candidates, those that get a closer look
SAME_OBJECT = 0.5  # IoU
FINDER_FLOOR = 0.01  # the finder's chance for a candidate that it did not name
JUMP, LONGEST_JUMP = 2.0, 5.0  # the cost of leaving a track, and its limit
LOST = 0.2  # the window network's confidence below which the target is taken to be gone

Find = Callable[[Any], np.ndarray]  # a frame to its candidates: box and chance
Look = Callable[[Any, np.ndarray], np.ndarray]  # a frame and boxes to what the window network makes of each


@dataclass
class Key:
    """A key frame with its candidates."""

    frames: list[Any]  # from the key frame before it to itself
    rows: np.ndarray  # [candidates, 6]
    leader: int = 0  # the candidate that led when it was seen
    track: Track = field(init=False)  # the leader's, to the next key frame

    @property
    def is_lost(self) -> bool:
        """Whether the window network or the track doubts the leader."""
        return self.rows[self.leader, CONFIDENCE] < LOST or min(self.track.likeness) < UNLIKE

    def carried_on(self) -> np.ndarray:
        """Return the candidates' boxes, with the leader's where its track now is."""
        boxes = self.rows[:, :4].copy()
        boxes[self.leader, :2] = self.track.centre
        return boxes


def _candidates(frame: Any, earlier: Key | None, find: Find, look: Look) -> np.ndarray:
    """Take a closer look at the finder's best places, and at the place to which the last leader was tracked."""
    proposals = find(frame)
    chances = proposals[:, 4]
    plausible = int((chances > FINDER_FLOOR / 4).sum())
    fresh = proposals[: max(1, min(FRESH, plausible)), :4]
    carried = [earlier.carried_on()[earlier.leader]] if earlier else []
    rows = look(frame, _distinct(np.array([*carried, *fresh])))
    rows = _distinct(rows[np.argsort(-rows[:, CONFIDENCE], kind="stable")])
    is_near = _jumps(rows, proposals) < 1
    return np.c_[rows, (is_near * chances).max(1)]


def _distinct(rows: np.ndarray) -> np.ndarray:
    return rows[~np.triu(overlaps(rows, rows) > SAME_OBJECT, 1).any(0)]


def _jumps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the distance from each box to each of the others, measured in the box's size."""
    return np.linalg.norm(boxes[:, None, :2] - others[:, :2], axis=2) / [[size_of(box)] for box in boxes]


def _costs(boxes: np.ndarray, later: np.ndarray) -> np.ndarray:
    growth = np.log([size_of(box) for box in later]) - np.log([[size_of(box)] for box in boxes])
    return np.minimum(JUMP * (np.log1p(_jumps(boxes, later) ** 2) + growth**2), LONGEST_JUMP)


def _decided_keys(
    frames: Iterable[Any], find: Find, look: Look, every: int, lost_every: int, lag: int
) -> Iterator[tuple[Key, int]]:
    """Yield each key frame with the number of the candidate that the best path takes."""
    linker: Linker[Key] = Linker(lag)
    key: Key | None = None
    gap: list[Any] = []

    def add_key(find: Find) -> list[tuple[Key, int]]:
        nonlocal key, gap
        rows = _candidates(gap[-1], key, find, look)
        scores = np.log(rows[:, FINDER_CHANCE] + FINDER_FLOOR) + np.log(rows[:, CONFIDENCE] + 0.01)
        costs = None if key is None else _costs(key.carried_on(), rows)
        key, gap = Key(gap, rows), gap[-1:]
        decided = linker.push(key, scores, costs)
        key.leader = int(linker.totals.argmax())
        key.track = Track(gap[0].original, rows[key.leader])
        return decided

    for frame in frames:
        gap.append(frame)
        if key is not None:
            key.track.step(frame.original)
        if key is None or len(gap) > (lost_every if key.is_lost else every):
            yield from add_key(find)
    if key is not None and len(gap) > 1:  # the last frame is a key frame, but a good track spares it the finder
        held = np.c_[key.carried_on(), key.rows[:, FINDER_CHANCE]][[key.leader]]
        yield from add_key(find if key.is_lost else lambda _: held)
    yield from linker.finish()


def path(
    frames: Iterable[FrameLike], find: Find, look: Look, every: int, lost_every: int, lag: int
) -> Iterator[tuple[FrameLike, np.ndarray]]:
    """Yield each frame with the target's row: its box in pixels, and the two networks' confidence."""
    start, track = None, None
    for key, choice in _decided_keys(frames, find, look, every, lost_every, lag):
        end = key.rows[choice]
        if start is None:
            yield key.frames[0], end
        else:
            rows = between([frame.original for frame in key.frames], start, end, track)
            yield from zip(key.frames[1:], rows, strict=True)
        start, track = end, key.track if choice == key.leader else None
        key.frames = []  # frees their pixels
