"""Which frame a row's number stands for."""

import re
from collections.abc import Sequence
from itertools import pairwise

from scnn.data.labels import Row, Shape
from scnn.errors import UserError


def image_numbers(images: Sequence[str]) -> list[int]:
    """Return the number in each image's name, or nothing unless they all have one and it rises.

    >>> image_numbers(["cam2_07.jpg", "cam2_09.jpg"]), image_numbers(["a1.jpg", "b1.jpg"])
    ([7, 9], [])
    """
    found = [re.search(r"(\d{1,9})\D*$", name.rpartition(".")[0]) for name in images]
    numbers = [int(match[1]) for match in found if match]
    rises = len(numbers) == len(images) and all(before < after for before, after in pairwise(numbers))
    return numbers if rises else []


def frames_for(numbers: Sequence[int], shape: Shape, first: int | None = None) -> list[int | None]:
    """Return the frame, from 0, of each row's number. It is None for a row whose image has been deleted.

    `first` is what the format counts from, if it says.
    """
    if shape.first_frame is not None:
        first = shape.first_frame
    elif first is None and min(numbers, default=0) <= 0:
        first = 0
    named = image_numbers(shape.images)
    if not (numbers and named and _follow_the_names(numbers, named, first)):
        first = _first_number(numbers, named, shape) if first is None else first
        return [number - first for number in numbers]
    shift = named[0] - first if first is not None and named[0] <= 1 else 0
    if max(numbers) + shift > named[-1]:
        raise UserError(f"it labels frame {max(numbers)}, and the last image is {shape.images[-1]}")
    frames = {name: frame for frame, name in enumerate(named)}
    return [frames.get(number + shift) for number in numbers]


def on_their_frames(rows: Sequence[Row], shape: Shape, first: int) -> list[Row]:
    """Replace each row's number by its frame, and drop the rows whose image has been deleted."""
    frames = frames_for([row.frame for row in rows], shape, first)
    return [row._replace(frame=frame) for row, frame in zip(rows, frames, strict=True) if frame is not None]


def _follow_the_names(numbers: Sequence[int], named: Sequence[int], first: int | None) -> bool:
    """Tell whether rows go by the numbers in the images' names, where those differ from a plain count."""
    steps = {after - before for before, after in pairwise(named)}
    if len(steps) > 1 and 1 in steps:  # some images have been deleted
        return max(numbers) >= named[0] - 1
    last_of_a_count = len(named) - (first == 0)
    if steps == {1}:  # perhaps the first ones
        return named[0] > 1 and max(numbers) >= named[0] and max(numbers) != last_of_a_count
    return max(numbers) > last_of_a_count  # every k-th frame was kept, and the rows may count either


def _first_number(numbers: Sequence[int], named: Sequence[int], shape: Shape) -> int:
    lowest, highest = min(numbers), max(numbers)
    # Rows up to the last frame but one may as well lack the first frame.
    if highest == shape.frames or (lowest == 1 and (highest != shape.frames - 1 or named[:1] == [1])):
        return 1
    raise UserError(
        f"its frame numbers go from {lowest} to {highest} of {shape.frames} frames, so they may count from 0 or "
        "from 1; say which with data.first_frame=0 or data.first_frame=1"
    )
