"""Frames for prediction, decoded and scaled ahead of the detector."""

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

from scnn.data.footage import IMAGE_SUFFIXES, Frame, image_names, is_clutter, natural_key, read_arrays, read_images
from scnn.data.live import is_live, read_live
from scnn.data.video import VIDEO_SUFFIXES, moving_stream, open_video, read_video
from scnn.errors import UserError
from scnn.inference.keeping import Keeper, OnDisk
from scnn.publishing import read_ledger
from scnn.schemes.cuts import glimpse

READ_AHEAD = 16


class Prepared(NamedTuple):
    time: float
    size: tuple[int, int]  # the source's width and height
    pixels: torch.Tensor  # at the detector's size, or just a glimpse if it is skipped
    original: np.ndarray | OnDisk | None


def is_stored(source: object) -> bool:
    """Whether it can be read again, and as fast as the detector goes."""
    return isinstance(source, str | os.PathLike) and not is_live(os.fspath(source))


def contents_of(folder: Path) -> tuple[list[Path], list[str]]:
    """List a folder's videos, without those that scnn annotated, and the names of its images."""
    names = [child.name for child in folder.iterdir() if child.is_file()] if folder.is_dir() else []
    written = read_ledger(folder)
    videos = [name for name in names if name.lower().endswith(VIDEO_SUFFIXES) and not is_clutter(name)]
    return [folder / name for name in sorted(videos, key=natural_key) if name not in written], image_names(names)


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
    if not isinstance(source, str | os.PathLike):
        return read_arrays(source, frame_rate)
    if not is_stored(source):
        return read_live(os.fspath(source))
    images = images_in(Path(source))
    return read_images(images, frame_rate) if images else read_video(Path(source))


def prepared(
    frames: Iterator[Frame], size: tuple[int, int], every: int, keeper: Keeper, keep_keys: bool, keep_all: bool
) -> Iterator[Prepared]:
    """Key frames are every `every`-th and the last. The flags say which keep their full-size pixels."""

    def prepare(frame: Frame, is_key: bool) -> Prepared:
        pixels = torch.from_numpy(frame.scaled(*size))
        kept = keeper.keep(frame.pixels) if keep_all or (is_key and keep_keys) else None
        return Prepared(frame.time, frame.size, pixels if is_key else glimpse(pixels).clone(), kept)

    waiting, failure = None, None  # a skipped frame, until it is known not to be the last
    try:
        for index, frame in enumerate(frames):
            if waiting is not None:
                yield prepare(waiting, False)
            if (waiting := frame if index % every else None) is None:
                yield prepare(frame, True)
    except UserError as error:
        failure = error
    if waiting is not None:
        yield prepare(waiting, True)
    if failure is not None:
        raise failure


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
