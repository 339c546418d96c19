"""Drawing on a frame in place, whether it is in RGB or in the YUV planes of a video."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scnn.video import yuv
from scnn.video.captions import Rectangle, free_place, lettering

BLACK = (0, 0, 0)

Colour = tuple[int, int, int]  # red, green and blue, from 0 to 255
Box = tuple[Sequence[float], Colour, str]  # x, y, w and h in pixels, the colour, and a caption that may be empty


class Planes(NamedTuple):
    """Some of a picture's channels, which have one value for each `step` by `step` pixels."""

    values: np.ndarray  # uint8 [channels, H / step, W / step]
    step: int
    from_rgb: np.ndarray  # [channels, 4]: each channel's weights for red, green and blue, and then its offset

    def of_colour(self, colour: Colour) -> np.ndarray:
        """Return a colour's values [channels, 1, 1]."""
        return (self.from_rgb @ (*colour, 1))[:, None, None].round()


class Canvas:
    """A frame to draw on. Its `size` is its width and height, and what lies outside it is left out."""

    def __init__(self, planes: Sequence[Planes], size: tuple[int, int]) -> None:
        self.planes, self.size = planes, size

    @classmethod
    def of_rgb(cls, pixels: np.ndarray) -> "Canvas":
        """Draw on uint8 pixels [H, W, 3]."""
        return cls([Planes(pixels.transpose(2, 0, 1), 1, np.eye(3, 4))], (pixels.shape[1], pixels.shape[0]))

    @classmethod
    def of_yuv(cls, picture: np.ndarray, size: tuple[int, int]) -> "Canvas":
        """Draw on what `Frame.as_yuv` gives for a frame of this size."""
        luma, chroma = yuv.planes_of(picture)
        return cls([Planes(luma, 1, yuv.FROM_RGB[:1]), Planes(chroma, 2, yuv.FROM_RGB[1:])], size)

    def fill(self, rectangle: Sequence[float], colour: Colour) -> None:
        """Fill the pixels from the rectangle's left and top up to its right and bottom."""
        left, top, right, bottom = (max(0, round(edge)) for edge in rectangle)
        for planes in self.planes:
            rows, columns = _covering(top, bottom, planes.step), _covering(left, right, planes.step)
            planes.values[:, rows, columns] = planes.of_colour(colour)

    def blend(self, left: int, top: int, coverage: np.ndarray, colour: Colour) -> None:
        """Lay a colour over the pixels from `left` and `top` on, each as far as `coverage` [h, w] says, from 0 to 1."""
        coverage = coverage[max(0, -top) : max(0, self.size[1] - top), max(0, -left) : max(0, self.size[0] - left)]
        if not coverage.size:
            return
        left, top, (height, width) = max(0, left), max(0, top), coverage.shape
        for planes in self.planes:
            step = planes.step
            region = planes.values[:, _covering(top, top + height, step), _covering(left, left + width, step)]
            rows, columns = region.shape[1:]
            aligned = np.zeros((rows * step, columns * step), np.float32)
            aligned[top % step :, left % step :][:height, :width] = coverage.clip(0, 1)
            share = aligned.reshape(rows, step, columns, step).mean((1, 3))
            region[:] = (region + share * (planes.of_colour(colour) - region)).round()

    def circle(self, centre: tuple[float, float], radius: float, colour: Colour, line: float = math.inf) -> None:
        """Draw a disc, or only a line of this width inside its edge."""
        if not math.isfinite(sum(centre)):
            return
        left, top, side = math.floor(centre[0] - radius), math.floor(centre[1] - radius), math.ceil(2 * radius) + 1
        pixel_centres = np.arange(side) + 0.5
        depth = radius - np.hypot(left + pixel_centres - centre[0], top + pixel_centres[:, None] - centre[1])
        self.blend(left, top, (np.minimum(depth, line - depth) + 0.5).clip(0, 1), colour)

    def boxes(self, boxes: Iterable[Box]) -> None:
        """Draw boxes with their captions. The lines lie outside a box, to leave a small target visible."""
        line = max(1, round(max(self.size) / 400))
        outlines = [(self._outline(box, line, colour), colour, text) for box, colour, text in boxes if _is_finite(box)]
        taken: list[Rectangle] = []
        for outline, colour, caption in outlines:
            if not caption:
                continue
            letters = lettering(caption, font_size=5 * line + 4, margin=line)
            if place := free_place(outline, (letters.shape[1], letters.shape[0]), self.size, taken):
                taken.append(place)
                self.fill(place, BLACK)
                self.blend(*place[:2], letters, _lightened(colour))

    def _outline(self, box: Sequence[float], line: int, colour: Colour) -> Rectangle:
        """Draw the lines around a box, and return their outer edges."""
        x, y, w, h = box
        left, top, right, bottom = round(x) - line, round(y) - line, round(x + w) + line, round(y + h) + line
        for edge in (top, bottom - line):
            self.fill((left, edge, right, edge + line), colour)
        for edge in (left, right - line):
            self.fill((edge, top, edge + line, bottom), colour)
        return left, top, right, bottom


def _covering(start: int, stop: int, step: int) -> slice:
    """Return those values of a plane that the pixels from `start` up to `stop` touch."""
    return slice(start // step, math.ceil(stop / step))


def _is_finite(box: Sequence[float]) -> bool:
    return math.isfinite(sum(box))


def _lightened(colour: Colour) -> Colour:
    red, green, blue = ((2 * value + 255) // 3 for value in colour)
    return red, green, blue
