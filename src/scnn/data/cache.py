"""Decoded and resized frames on disk, shared by all jobs."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from threading import Event

import numpy as np
from filelock import FileLock

from scnn.data.clip import Clip, Problems
from scnn.data.index import checked_frames
from scnn.data.progress import console, in_parallel
from scnn.errors import UserError
from scnn.files import atomic, digest


class FrameCache:
    """One file of raw RGB frames for each clip. Nothing stays mapped, so a process's memory stays flat.

    Without a height and width, each clip keeps its own.
    """

    def __init__(self, clips: Sequence[Clip], height: int | None, width: int | None, cache: Path) -> None:
        self.clips, self.folder = clips, cache / "frames"
        self.shapes = [(height or clip.size[1], width or clip.size[0], 3) for clip in clips]
        self.shape, self.paths = self.shapes[0], []
        for clip, shape in zip(clips, self.shapes, strict=True):
            place = digest([str(clip.entry.source), clip.entry.images[:1], clip.entry.name, shape])
            self.paths.append(self.folder / f"{place}-{clip.footage_fingerprint}.rgb")
        if self._missing():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "build.lock"):
                self._build(self._missing())

    @cached_property
    def originals(self) -> "FrameCache":
        """The cache of the same clips at their full size."""
        return FrameCache(self.clips, None, None, self.folder.parent)

    def _bytes(self, clip: int) -> int:
        return len(self.clips[clip]) * prod(self.shapes[clip])

    def _missing(self) -> dict[Path, int]:
        return {
            path: clip
            for clip, path in enumerate(self.paths)
            if not path.exists() or path.stat().st_size != self._bytes(clip)
        }

    def _build(self, missing: dict[Path, int]) -> None:
        if not missing:
            return
        replaced = {path.name.partition("-")[0] for path in missing}
        for old in self.folder.iterdir():  # under the lock, a part file is a dead builder's
            if old.suffix == ".part" or (old.name.partition("-")[0] in replaced and old not in self.paths):
                old.unlink()
        frames = sum(len(self.clips[clip]) for clip in missing.values())
        needed, free = sum(map(self._bytes, missing.values())), shutil.disk_usage(self.folder).free
        message = f"{frames:,} frames need {needed / 1e9:.2f} GB in {self.folder} ({free / 1e9:.1f} GB free)"
        if needed > free:
            raise UserError(f"not enough disk: {message}. Choose another place with outputs=")
        console.print(f"Frame cache: {message}")
        if problems := in_parallel(self._write, list(missing.items()), "Caching frames")[1]:
            raise Problems(problems)

    def _write(self, item: tuple[Path, int], cancelled: Event) -> None:
        path, clip = item
        entry = self.clips[clip].entry
        with atomic(path) as scratch, scratch.open("wb") as file:
            for frame in checked_frames(entry, cancelled):
                file.write(frame.scaled(*self.shapes[clip][:2]).data)
            if file.tell() != self._bytes(clip):
                raise UserError(f"{entry.source}: it changed while it was being read; run again")

    def mapped(self, clip: int) -> np.ndarray:
        """Map a clip as uint8 [n, H, W, 3]. Only what is used is read, and it takes no memory once it is dropped."""
        shape = (len(self.clips[clip]), *self.shapes[clip])
        return np.memmap(self.paths[clip], np.uint8, "r", shape=shape).view(np.ndarray)

    def read(self, clip: int, frames: Sequence[int]) -> np.ndarray:
        """Read some frames of a clip, as uint8 [n, H, W, 3]."""
        pixels = np.empty((len(frames), *self.shapes[clip]), np.uint8)
        with self.paths[clip].open("rb", buffering=0) as file:
            for frame, number in zip(pixels, frames, strict=True):
                file.seek(number * frame.nbytes)
                file.readinto(frame.data)
        return pixels
