"""Boxes drawn on frames."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

DETECTION_COLOUR = (255, 60, 40)
TARGET_COLOUR = (60, 255, 90)
CAPTION_ROWS = 6  # that are tried above a box and below it

Rectangle = tuple[float, float, float, float]  # left, top, right, bottom


def with_boxes(pixels: np.ndarray, boxes: Sequence[tuple[Sequence[float], tuple[int, int, int], str]]) -> np.ndarray:
    """Return a copy of the frame with boxes, each given as x, y, w, h in pixels, a colour and a caption.

    The lines lie outside the box, to leave a small target visible.
    """
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    captions = []
    for (x, y, w, h), colour, caption in boxes:
        if math.isfinite(x + y + w + h):
            outline = (x - line, y - line, x + w + line - 1, y + h + line - 1)
            draw.rectangle(outline, outline=colour, width=line)
            if caption:
                captions.append((outline, colour, " ".join(caption.split())))
    taken: list[Rectangle] = []
    for outline, colour, caption in captions:
        font = _font(5 * line + 4)
        size = (font.getlength(caption) + 2 * line, sum(font.getmetrics()))
        if place := _free_place(outline, size, image.size, taken):
            taken.append(place)
            draw.rectangle(place, fill="black")
            draw.text((place[0] + line, place[1]), caption, fill=_lightened(colour), font=font)
    return np.asarray(image)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has Latin letters only. Matplotlib's has Cyrillic, Greek and more."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _lightened(colour: tuple[int, int, int]) -> tuple[int, ...]:
    return tuple((2 * value + 255) // 3 for value in colour)


def _free_place(
    box: Rectangle, size: tuple[float, float], frame: tuple[int, int], taken: Sequence[Rectangle]
) -> Rectangle | None:
    """Find the nearest place above or below the box, inside the frame, where a caption covers no other."""
    width, height = size
    left = max(0, min(box[0], frame[0] - width))
    for row in range(CAPTION_ROWS):
        for top in (box[1] - (row + 1) * (height + 1), box[3] + 1 + row * (height + 1)):
            top = max(0, min(top, frame[1] - height))
            place = (left, top, left + width, top + height)
            if not any(_overlap(place, other) for other in taken):
                return place
    return None


def _overlap(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
