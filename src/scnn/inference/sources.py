"""Frames for prediction, decoded and resized ahead of the detector."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import torch

from scnn.data.footage import (
    IMAGE_SUFFIXES,
    Frame,
    image_names,
    moving_stream,
    open_video,
    read_arrays,
    read_images,
    read_video,
    resize,
)
from scnn.errors import UserError

READ_AHEAD = 16


class Prepared(NamedTuple):
    time: float
    size: tuple[int, int]  # the source's width and height
    pixels: torch.Tensor  # at the detector's size
    original: np.ndarray | None


def images_in(source: Path) -> list[Path]:
    """The frames of a folder or a lone image, and none for a video."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder")
    if not source.is_dir():
        return [source] if source.suffix.lower() in IMAGE_SUFFIXES else []
    if names := image_names(child.name for child in source.iterdir()):
        return [source / name for name in names]
    raise UserError(f"{source}: no images in this folder; give a video file, or the folder that holds the frames")


def expected_frames(source: Path) -> int | None:
    """For a progress bar only: a video's header may be wrong or silent."""
    if images := images_in(source):
        return len(images)
    try:
        with open_video(source) as file:
            return getattr(moving_stream(file), "frames", 0) or None
    except av.FFmpegError:
        return None  # reading it will say why


def frames_of(source: str | os.PathLike[str] | Iterable[Any], frame_rate: float) -> Iterator[Frame]:
    if not 0 < frame_rate < math.inf:
        raise UserError(f"frame_rate must be positive, not {frame_rate}")
    if isinstance(source, str | os.PathLike):
        images = images_in(Path(source))
        return read_images(images, frame_rate) if images else read_video(Path(source))
    return read_arrays(source, frame_rate)


def prepared(frames: Iterator[Frame], height: int, width: int, keep_pixels: bool) -> Iterator[Prepared]:
    for time, pixels in frames:
        size = (pixels.shape[1], pixels.shape[0])
        yield Prepared(time, size, torch.from_numpy(resize(pixels, height, width)), pixels if keep_pixels else None)


def ahead(frames: Iterator[Prepared]) -> Generator[Prepared, None, None]:
    """The same frames, read by another thread a bounded way ahead. Its errors arrive in their place."""
    reader = ThreadPoolExecutor(1)
    try:
        pending = deque(reader.submit(next, frames, None) for _ in range(READ_AHEAD))
        while (frame := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, frames, None))
            yield frame
    finally:
        reader.shutdown(wait=False, cancel_futures=True)
