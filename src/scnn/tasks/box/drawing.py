"""Boxes drawn on frames."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

FOUND = (255, 60, 40)
LABELLED = (60, 255, 90)


def with_box(pixels: np.ndarray, box: Sequence[float], colour: tuple[int, int, int], caption: str = "") -> np.ndarray:
    """A copy of the frame with an x, y, w, h box. The line lies outside the box, to leave a small target visible."""
    x, y, w, h = box
    if not math.isfinite(x + y + w + h):
        return pixels
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    draw.rectangle((x - line, y - line, x + w + line - 1, y + h + line - 1), outline=colour, width=line)
    if caption:
        draw.text((max(0, x), max(0, y - 8 * line - 6)), caption, fill=colour, font_size=6 * line + 3)
    return np.asarray(image)
