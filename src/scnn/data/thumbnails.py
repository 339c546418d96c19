"""A tiny grey copy of each frame, which shows whether footage is a copy, and whether it is a video at all."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scnn.data.labels import Labels
from scnn.errors import UserError
from scnn.video.frames import Frame, grey_range, read_image

SIDE = 64  # at half of this, a hovering drone leaves no trace
LEAST_FRAMES = 8  # with fewer, neighbours are too large a share of all pairs to tell anything
UNRELATED_LEVELS = 12  # of 255: the mean difference between two pictures, each shrunk to 8x8
NO_CLOSER = 0.75  # neighbours that differ by this share of what any two frames do are in no order


def of_frame(frame: Frame) -> np.ndarray:
    """Return a frame's thumbnail, uint8 [SIDE, SIDE]."""
    red, green, blue = np.moveaxis(frame.scaled(SIDE, SIDE).astype(np.uint16), 2, 0)
    return ((red + green + blue + 1) // 3).astype(np.uint8)  # far faster than numpy's mean over so short an axis


def of_images(paths: Sequence[Path]) -> np.ndarray:
    """Return the thumbnails of image files. A bad one stays black, and is reported when its pixels are needed."""
    thumbnails, limits = np.zeros((len(paths), SIDE, SIDE), np.uint8), grey_range(paths)
    for index, path in enumerate(paths):
        try:
            thumbnails[index] = of_frame(Frame(0, read_image(path, limits, least_side=SIDE)))
        except UserError:
            continue
    return thumbnails


def are_unordered(thumbnails: np.ndarray, labels: Labels) -> bool:
    """Tell whether neighbouring frames are no more alike than any two, as with photos or shuffled frames.

    That also holds for a still scene, so the pictures must really differ, or the one target must jump about.
    """
    if len(thumbnails) < LEAST_FRAMES:
        return False
    coarse = thumbnails.reshape(-1, 8, SIDE // 8, 8, SIDE // 8).mean((2, 4))
    if _jumps(coarse.reshape(len(coarse), -1), UNRELATED_LEVELS):
        return True
    counted = labels.counted
    if labels.has_several or labels.has_classes or (np.diff(counted.frame) == 1).sum() < 2 * LEAST_FRAMES:
        return False
    corners, sizes = counted.box[:, :2], counted.box[:, 2:]
    is_still = not _jumps(thumbnails.reshape(len(thumbnails), -1).astype(np.float32), 0)
    return not is_still and bool(sizes.any()) and _jumps(corners, np.median(sizes) / 4)


def _jumps(values: np.ndarray, least: float) -> bool:
    """Tell whether neighbouring rows [n, D] differ by more than `least`, and about as much as rows drawn at random."""
    order = np.random.default_rng(0).permutation(max(len(values), 256)) % len(values)
    neighbours, any_two = (np.median(np.abs(np.diff(rows, axis=0)).mean(1)) for rows in (values, values[order]))
    return bool(neighbours > least and neighbours > NO_CLOSER * any_two)
