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

from scnn.engine.process import stop_openmp_spinning
from scnn.errors import UserError
from scnn.inference.frame_store import FrameStore, OnDisk
from scnn.publishing import read_ledger
from scnn.schemes.cuts import thumbnail
from scnn.schemes.skipping import mark_key_frames
from scnn.video.decoding import VIDEO_SUFFIXES, moving_stream, open_video, read_video
from scnn.video.frames import IMAGE_SUFFIXES, Frame, image_names, is_clutter, natural_key, read_arrays, read_images
from scnn.video.live import is_live, read_live

READ_AHEAD = 16


class Prepared(NamedTuple):
    """A frame as the detector gets it."""

    time: float
    size: tuple[int, int]  # the source's width and height
    pixels: torch.Tensor  # at the detector's size, or just a thumbnail if it is skipped
    original: np.ndarray | OnDisk | None  # at full size in RGB, for a scheme that looks closer
    picture: np.ndarray | OnDisk | None  # at full size in YUV, for the annotated video


def is_stored(source: object) -> bool:
    """Tell whether a source can be read again, and as fast as the detector goes."""
    return isinstance(source, str | os.PathLike) and not is_live(os.fspath(source))


def contents_of(folder: Path) -> tuple[list[Path], list[str]]:
    """List a folder's videos, without those that scnn annotated, and the names of its images."""
    names = [child.name for child in folder.iterdir() if child.is_file()] if folder.is_dir() else []
    written = read_ledger(folder)
    videos = [name for name in names if name.lower().endswith(VIDEO_SUFFIXES) and not is_clutter(name)]
    return [folder / name for name in sorted(videos, key=natural_key) if name not in written], image_names(names)


def images_in(source: Path) -> list[Path]:
    """List the frames of a folder, or a lone image. A video has none."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder")
    if not source.is_dir():
        return [source] if source.suffix.lower() in IMAGE_SUFFIXES else []
    if names := image_names(child.name for child in source.iterdir()):
        return [source / name for name in names]
    raise UserError(f"{source}: no images in this folder; give a video file, or the folder that holds the frames")


def expected_frames(source: Path) -> int | None:
    """Guess a source's length, for a progress bar only: a video's header may be wrong or silent."""
    if images := images_in(source):
        return len(images)
    try:
        with open_video(source) as file:
            return getattr(moving_stream(file), "frames", 0) or None
    except av.FFmpegError:
        return None  # reading it will say why


def frames_of(source: str | os.PathLike[str] | Iterable[Any], frame_rate: float) -> Iterator[Frame]:
    """Read any source. `frame_rate` gives times to frames that have none."""
    if not 0 < frame_rate < math.inf:
        raise UserError(f"frame_rate must be positive, not {frame_rate}")
    if not isinstance(source, str | os.PathLike):
        return read_arrays(source, frame_rate)
    if not is_stored(source):
        return read_live(os.fspath(source))
    images = images_in(Path(source))
    return read_images(images, frame_rate) if images else read_video(Path(source))


def prepared(
    frames: Iterator[Frame], size: tuple[int, int], every: int, store: FrameStore, originals: bool, pictures: bool
) -> Iterator[Prepared]:
    """Scale frames to the detector's height and width. The flags ask for key frames' originals, and for pictures."""
    for frame, is_key in mark_key_frames(frames, every):
        pixels = torch.from_numpy(frame.scaled(*size))
        original = store.keep(frame.pixels) if originals and is_key else None
        picture = store.keep(frame.as_yuv()) if pictures else None
        yield Prepared(frame.time, frame.size, pixels if is_key else thumbnail(pixels).clone(), original, picture)


def ahead(frames: Iterator[Prepared]) -> Generator[Prepared, None, None]:
    """Yield the same frames, read by another thread a bounded way ahead. Its errors arrive in their place."""
    reader = ThreadPoolExecutor(1, initializer=stop_openmp_spinning)
    try:
        pending = deque(reader.submit(next, frames, None) for _ in range(READ_AHEAD))
        while (frame := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, frames, None))
            yield frame
    finally:
        reader.shutdown(wait=False, cancel_futures=True)
