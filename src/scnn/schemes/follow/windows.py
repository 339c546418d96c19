"""Squares cut from a frame. A box is centre x, centre y, width and height, in the frame's own pixels."""

import math
from typing import Any

import cv2
import numpy as np

SMALLEST_SIZE = 6.0  # in pixels: a smaller target can leave its window from one frame to the next


def size_of(box: np.ndarray) -> float:
    """Return the side of a square with the box's area."""
    return max(SMALLEST_SIZE, math.sqrt(max(0.0, box[2] * box[3])))


def cut(image: Any, centre: np.ndarray, zoom: float, width: int, height: int) -> np.ndarray:
    """Cut `width` by `height` pixels around the centre, each `zoom` of the frame's across. Edges are repeated."""
    corner = (centre[0] - zoom * width / 2, centre[1] - zoom * height / 2)
    shrink = max(1, round(zoom))  # averaged first, or the fine detail would alias
    left, top = (int(min(max(corner[axis] - shrink, 0), image.shape[1 - axis] - 1)) for axis in (0, 1))
    across, down = (shrink * (math.ceil(zoom * count / shrink) + 3) for count in (width, height))
    region = image[top : top + down, left : left + across]
    if shrink > 1:
        short = (0, -region.shape[0] % shrink, 0, -region.shape[1] % shrink)
        whole = cv2.copyMakeBorder(region, *short, cv2.BORDER_REPLICATE) if any(short) else region
        region = cv2.resize(whole, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    step = zoom / shrink
    x, y = ((corner[axis] - start) / shrink + step / 2 - 0.5 for axis, start in enumerate((left, top)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    placing = np.array([[step, 0, x], [0, step, y]])
    return cv2.warpAffine(region, placing, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def into_window(boxes: np.ndarray, centres: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Turn boxes [n, 4] into fractions of the squares with these centres and sides."""
    return np.c_[(boxes[:, :2] - centres) / extents[:, None] + 0.5, boxes[:, 2:4] / extents[:, None]]


def out_of_window(box: np.ndarray, centre: np.ndarray, extent: float) -> np.ndarray:
    """Turn a box from fractions of a square into the frame's pixels."""
    return np.concatenate([centre + (box[:2] - 0.5) * extent, box[2:4] * extent])


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU of each of boxes [A, 4] with each of [B, 4]."""
    a, b = a[:, None], b[None]
    low = np.maximum(a[..., :2] - a[..., 2:4] / 2, b[..., :2] - b[..., 2:4] / 2)
    shared = (np.minimum(a[..., :2] + a[..., 2:4] / 2, b[..., :2] + b[..., 2:4] / 2) - low).clip(0).prod(-1)
    return shared / (a[..., 2:4].prod(-1) + b[..., 2:4].prod(-1) - shared).clip(1e-9)
