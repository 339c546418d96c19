"""Boxes drawn on frames."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

FOUND = (255, 60, 40)
LABELLED = (60, 255, 90)


def with_boxes(pixels: np.ndarray, boxes: Sequence[tuple[Sequence[float], tuple[int, int, int], str]]) -> np.ndarray:
    """A copy of the frame with x, y, w, h boxes and captions. Lines lie outside, to leave a small target visible."""
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    for (x, y, w, h), colour, caption in boxes:
        if math.isfinite(x + y + w + h):
            draw.rectangle((x - line, y - line, x + w + line - 1, y + h + line - 1), outline=colour, width=line)
            if caption:
                draw.text((max(0, x), max(0, y - 8 * line - 6)), caption, fill=colour, font_size=6 * line + 3)
    return np.asarray(image)
