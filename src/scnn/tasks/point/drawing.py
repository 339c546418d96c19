"""A point and its trail, drawn on a frame."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from scnn.tasks.box.drawing import FOUND, LABELLED

Point = Sequence[float]  # in fractions of the frame


def with_trail(pixels: np.ndarray, trail: Sequence[Point | None], label: Point | None) -> np.ndarray:
    """Dots for the earlier points, and a ring for the last, which leaves the target itself visible."""
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 640))

    def place(point: Point) -> tuple[float, float]:
        return point[0] * image.width, point[1] * image.height

    for age, point in enumerate(trail[:-1], 1):
        if point is not None:
            draw.circle(place(point), line * (0.5 + 1.5 * age / len(trail)), fill=FOUND)
    for point, colour, radius in ((label, LABELLED, 8), (trail[-1], FOUND, 6)):
        if point is not None:
            draw.circle(place(point), radius * line, outline=colour, width=line)
    return np.asarray(image)
