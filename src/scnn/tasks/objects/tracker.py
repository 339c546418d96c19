"""The same object from one detected frame to the next: its id, and its box on the frames between."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from scnn.tasks.base import Stream, Tracker
from scnn.tasks.detections import Detections

FOLLOWED = 0.05  # the least confidence of a box that is matched
FARTHEST = 1.5  # of a match: the distance in the object's sizes, plus the change in its size's logarithm
PATIENCE = 10  # detected frames for which a visible object is remembered
SMOOTHING = 0.5  # of its velocity

OBJECT = np.dtype([("box", float, 4), ("velocity", float, 2), ("kind", int), ("track", int), ("id", int), ("age", int)])


class ObjectsTracker(Tracker):
    """Matches boxes from frame to frame by least total cost, within a class."""

    links = True

    @override
    def link(self, stream: Stream, threshold: float) -> Stream:
        known = np.zeros(0, OBJECT)
        tracks = ids = 0
        for frame, detections in stream:
            seen = np.zeros(len(detections), OBJECT)
            seen["box"], seen["kind"] = np.nan_to_num(detections.boxes.numpy()), detections.classes.numpy()
            confidence = np.nan_to_num(detections.confidence.double().numpy())
            visible = confidence >= max(threshold, 1e-9)
            followed = visible | (confidence >= FOLLOWED)
            known["box"][:, :2] += known["velocity"]
            unmatched = _match(known, seen, visible, followed)

            born, named = followed & (seen["track"] == 0), visible & (seen["id"] == 0)
            seen["track"][born] = tracks + 1 + np.arange(born.sum())
            seen["id"][named] = ids + 1 + np.arange(named.sum())
            tracks, ids = tracks + int(born.sum()), ids + int(named.sum())

            remembered = known[unmatched & (known["id"] > 0) & (known["age"] < PATIENCE)]
            remembered["age"] += 1
            known = np.concatenate([seen[followed], remembered])
            numbers = {"tracks": torch.from_numpy(seen["track"].copy()), "ids": torch.from_numpy(seen["id"].copy())}
            yield frame, replace(detections, **numbers)

    @override
    def interpolate(self, before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
        """Move the boxes that are matched. The others are those of the nearer frame."""
        is_pair = (before.tracks[:, :, None] == after.tracks[:, None]) & (after.tracks[:, None] > 0)
        frames, earlier, later = is_pair.nonzero().T
        start, end, weights = before[frames, earlier], after[frames, later], fractions[frames].to(before.boxes.dtype)
        moved = replace(
            end,
            boxes=torch.lerp(start.boxes, end.boxes, weights[:, None]),
            confidence=torch.lerp(start.confidence, end.confidence, weights),
        )
        is_early = fractions <= 0.5
        between, slots = before.where(is_early, after), earlier.where(is_early[frames], later)
        for name, tensor in between.tensors().items():
            tensor[frames, slots] = getattr(moved, name)
        return between


def _match(known: np.ndarray, seen: np.ndarray, visible: np.ndarray, followed: np.ndarray) -> np.ndarray:
    """Give the seen objects the tracks of the known ones that they match. Return which known ones found no match.

    Visible boxes and objects that have an id get the first choice.
    """
    unmatched = np.ones(len(known), bool)
    for may_give, may_take in ((known["id"] > 0, visible), (True, followed)):
        givers, takers = np.flatnonzero(may_give & unmatched), np.flatnonzero(may_take & (seen["track"] == 0))
        giver_places, taker_places = _cheapest_pairs(known[givers], seen[takers])
        earlier, later = givers[giver_places], takers[taker_places]
        unmatched[earlier] = False
        seen["track"][later], seen["id"][later] = known["track"][earlier], known["id"][earlier]
        surprise = (seen["box"][later, :2] - known["box"][earlier, :2]) / (1 + known["age"][earlier, None])
        seen["velocity"][later] = known["velocity"][earlier] + SMOOTHING * surprise
    return unmatched


def _cheapest_pairs(known: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.optimize import linear_sum_assignment  # which `import scnn` must not need

    old, new = known["box"][:, None], seen["box"]
    sizes = (old[..., 2:] + new[:, 2:]) / 2 + 1e-6
    distance = np.linalg.norm((old[..., :2] - new[:, :2]) / sizes, axis=2)
    growth = abs(np.log((old[..., 2:] + 1e-6) / (new[:, 2:] + 1e-6))).mean(2)
    costs = np.where(known["kind"][:, None] == seen["kind"], distance + growth, FARTHEST).clip(max=FARTHEST)
    earlier, later = linear_sum_assignment(costs)
    is_near = costs[earlier, later] < FARTHEST
    return earlier[is_near], later[is_near]
