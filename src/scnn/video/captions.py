"""The letters of a box's caption, and where it goes."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CAPTION_ROWS = 6  # that are tried above a box and below it

Rectangle = tuple[int, int, int, int]  # left, top, right and bottom, the last two just outside


@lru_cache(maxsize=1024)
def lettering(caption: str, font_size: int, margin: int) -> np.ndarray:
    """Return how much of each pixel [H, W] the caption's letters cover, from 0 to 1, with a margin at either end."""
    font, text = _font(font_size), " ".join(caption.split())
    image = Image.new("L", (math.ceil(font.getlength(text)) + 2 * margin, sum(font.getmetrics())))
    ImageDraw.Draw(image).text((margin, 0), text, fill=255, font=font)
    return np.asarray(image, np.float32) / 255


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has Latin letters only. Matplotlib's has Cyrillic, Greek and more."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def free_place(
    box: Rectangle, size: tuple[int, int], frame: tuple[int, int], taken: Sequence[Rectangle]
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
