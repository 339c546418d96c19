"""Holding a window on the target from frame to frame, by normalised correlation with its look on a key frame."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from scnn.schemes.follow.windows import cut, size_of

TEMPLATE = 12  # pixels that the target's size becomes
MARGIN = 2  # pixels of its surroundings in the template
REACH = 12  # pixels that it is looked for to each side
NEARNESS = 0.15 * (np.hypot(*np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1]) / REACH).astype(np.float32)
MOMENTUM = 0.5
RENEWAL = 0.15  # of the template, at each frame
UNLIKE = 0.5  # a correlation below this has lost its target
AGREEMENT = 1.0  # in target sizes: a track that ends this near the next find has reached it


class Track:
    """A box carried on from one frame. `centres` and `likeness` have a row for each later frame."""

    def __init__(self, image: Any, box: np.ndarray) -> None:
        self.centre, self.velocity, self.zoom = box[:2], np.zeros(2), size_of(box) / TEMPLATE
        self.width, self.height = (int(min(max(side / self.zoom, 2), 3 * TEMPLATE)) + 2 * MARGIN for side in box[2:4])
        self.template = cut(image, self.centre, self.zoom, self.width, self.height).astype(np.float32)
        self.centres: list[np.ndarray] = []
        self.likeness: list[float] = []

    def step(self, image: Any) -> None:
        """Find the box in the next frame."""
        expected = self.centre + MOMENTUM * self.velocity
        around = cut(image, expected, self.zoom, self.width + 2 * REACH, self.height + 2 * REACH).astype(np.float32)
        likeness = cv2.matchTemplate(around, self.template, cv2.TM_CCOEFF_NORMED)
        x, y = cv2.minMaxLoc(likeness - NEARNESS)[3]
        moved = np.array([x + _fraction(likeness[y], x), y + _fraction(likeness[:, x], y)]) - REACH
        seen = cv2.getRectSubPix(
            around, (self.width, self.height), (moved + np.array(around.shape[1::-1]) / 2 - 0.5).tolist()
        )
        self.template += RENEWAL * (seen - self.template)
        centre = np.minimum(np.maximum(expected + self.zoom * moved, 0), image.shape[1::-1])
        self.centre, self.velocity = centre, centre - self.centre
        self.centres.append(centre)
        self.likeness.append(float(likeness[y, x]))

    def through(self, images: Sequence[Any]) -> "Track":
        """Step through some frames, and return this track."""
        for image in images:
            self.step(image)
        return self


def _fraction(values: np.ndarray, peak: int) -> float:
    """Refine a peak's place by a fraction of a pixel, from the parabola through it and its neighbours."""
    if not 0 < peak < len(values) - 1:
        return 0.0
    before, at, after = values[peak - 1 : peak + 2].tolist()
    return max(-0.5, min(0.5, (after - before) / max(2 * (2 * at - before - after), 1e-6)))


def between(images: Sequence[Any], start: np.ndarray, end: np.ndarray, forward: Track | None) -> np.ndarray:
    """Return the rows of `images[1:]`, from `start` on the first image to `end` on the last.

    A row opens with a box and its confidence.
    """
    shares = np.arange(1, len(images))[:, None] / (len(images) - 1)
    rows = start + shares * (end - start)
    forward = forward or Track(images[0], start).through(images[1:])
    if np.hypot(*(forward.centre - end[:2])) < AGREEMENT * size_of(end):
        rows[:, :2] = forward.centres + shares * (end[:2] - forward.centre)
        return rows
    backward = Track(images[-1], end).through(images[-2::-1])
    ahead = np.array([*backward.centres[::-1], end[:2]])
    if np.hypot(*(backward.centre - start[:2])) < AGREEMENT * size_of(start):
        rows[:, :2] = ahead[1:] + (1 - shares) * (start[:2] - backward.centre)
        return rows
    # Neither reaches the other, as after a cut: each keeps the frames on which it is the surer likeness.
    forward_claims = start[4] * (np.array(forward.likeness[:-1]) - UNLIKE)
    backward_claims = end[4] * (np.array(backward.likeness[-2::-1]) - UNLIKE)
    claims = forward_claims - backward_claims
    turn = int(np.cumsum([0, *claims]).argmax())
    rows[:turn], rows[turn:] = start, end
    rows[:, :2] = [*forward.centres[:turn], *ahead[1 + turn :]]
    return rows
