"""Decoded and resized frames on disk, shared by all jobs."""

import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from threading import Event

import numpy as np
from filelock import FileLock

from scnn.data.clip import Clip, Problems
from scnn.data.frame_files import CompressedFrames, RawFrames
from scnn.data.index import checked_frames
from scnn.data.progress import console, in_parallel
from scnn.errors import UserError
from scnn.files import atomic, digest

SCALING_VERSION = 2  # raise it when `Frame.scaled` would give other pixels


class FrameCache:
    """One file of RGB frames for each clip. Nothing stays mapped, so a process's memory stays flat.

    Without a height and width, each clip keeps its own.
    """

    def __init__(
        self, clips: Sequence[Clip], height: int | None, width: int | None, cache: Path, compress: bool = False
    ) -> None:
        self.clips, self.folder, self.compress = clips, cache / "frames", compress
        self.files: list[RawFrames] = []
        file_format = CompressedFrames if compress else RawFrames
        for clip in clips:
            shape = (height or clip.size[1], width or clip.size[0], 3)
            place = digest([str(clip.entry.source), clip.entry.images[:1], clip.entry.name, shape, compress])
            contents = digest([clip.footage_fingerprint, SCALING_VERSION])
            path = self.folder / f"{place}-{contents}{file_format.suffix}"
            self.files.append(file_format(path, len(clip), shape))
        self.shape = self.files[0].frame_shape
        if self._missing():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "build.lock"):
                self._build(self._missing())

    @cached_property
    def originals(self) -> "FrameCache":
        """The cache of the same clips at their full size."""
        return FrameCache(self.clips, None, None, self.folder.parent, self.compress)

    def _missing(self) -> list[int]:
        return [clip for clip, file in enumerate(self.files) if not file.is_whole()]

    def _build(self, clips: list[int]) -> None:
        if not clips:
            return
        files, in_use = [self.files[clip] for clip in clips], {file.path for file in self.files}
        replaced = {file.path.name.partition("-")[0] for file in files}
        for old in self.folder.iterdir():  # under the lock, a part file is a dead builder's
            if old.suffix == ".part" or (old.name.partition("-")[0] in replaced and old not in in_use):
                old.unlink()
        size = f"{sum(file.raw_bytes for file in files) / 1e9:.2f} GB{' before compression' if self.compress else ''}"
        frames, free = sum(file.count for file in files), shutil.disk_usage(self.folder).free
        message = f"{frames:,} frames need {size} in {self.folder} ({free / 1e9:.1f} GB free)"
        if sum(file.least_bytes for file in files) > free:
            raise UserError(
                f"not enough disk: {message}. Choose another place with outputs=, or try data.compress=true"
            )
        console.print(f"Frame cache: {message}")
        if problems := in_parallel(self._write, clips, "Caching frames")[1]:
            raise Problems(problems)

    def _write(self, clip: int, cancelled: Event) -> None:
        entry, file = self.clips[clip].entry, self.files[clip]

        def scaled_frames() -> Iterator[np.ndarray]:
            count = 0
            for frame in checked_frames(entry, cancelled):
                count += 1
                yield frame.scaled(*file.frame_shape[:2])
            if count != file.count:
                raise UserError(f"{entry.source}: it changed while it was being read; run again")

        with atomic(file.path) as scratch, scratch.open("wb") as opened:
            file.write(scaled_frames(), opened)

    def view(self, clip: int, frames: range) -> np.ndarray:
        """Return frames of a clip as uint8 [n, H, W, 3], for reading only."""
        return self.files[clip].read(frames)

    def read(self, clip: int, frames: range) -> np.ndarray:
        """Return frames of a clip as uint8 [n, H, W, 3], in memory of their own."""
        return np.require(self.view(clip, frames), requirements=["OWNDATA", "WRITEABLE"])
