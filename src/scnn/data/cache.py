"""Decoded and resized frames on disk, shared by all jobs."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from threading import Event

import numpy as np
from filelock import FileLock

from scnn.data.clip import Clip, Problems
from scnn.data.footage import resize
from scnn.data.index import checked_pixels
from scnn.data.progress import console, in_parallel
from scnn.errors import UserError
from scnn.files import atomic, digest


class FrameCache:
    """One file of raw RGB frames for each clip. Frames are read, not mapped, so a process's memory stays flat."""

    def __init__(self, clips: Sequence[Clip], height: int, width: int, cache: Path) -> None:
        self.folder, self.shape = cache / "frames", (height, width, 3)
        self.frame_bytes = height * width * 3
        places = [digest([str(c.entry.source), c.entry.images[:1], c.entry.name, self.shape]) for c in clips]
        self.paths = [
            self.folder / f"{place}-{c.footage_fingerprint}.rgb" for place, c in zip(places, clips, strict=True)
        ]
        if self._missing(clips):
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "build.lock"):
                self._build(self._missing(clips))

    def _missing(self, clips: Sequence[Clip]) -> dict[Path, Clip]:
        return {
            path: clip
            for path, clip in zip(self.paths, clips, strict=True)
            if not path.exists() or path.stat().st_size != len(clip) * self.frame_bytes
        }

    def _build(self, missing: dict[Path, Clip]) -> None:
        if not missing:
            return
        replaced = {path.name.partition("-")[0] for path in missing}
        for old in self.folder.iterdir():  # under the lock, a part file is a dead builder's
            if old.suffix == ".part" or (old.name.partition("-")[0] in replaced and old not in self.paths):
                old.unlink()
        frames = sum(map(len, missing.values()))
        needed, free = frames * self.frame_bytes, shutil.disk_usage(self.folder).free
        message = f"{frames:,} frames need {needed / 1e9:.2f} GB in {self.folder} ({free / 1e9:.1f} GB free)"
        if needed > free:
            raise UserError(f"not enough disk: {message}. Choose another place with outputs=")
        console.print(f"Frame cache: {message}")
        if problems := in_parallel(self._write, list(missing.items()), "Caching frames")[1]:
            raise Problems(problems)

    def _write(self, item: tuple[Path, Clip], cancelled: Event) -> None:
        path, clip = item
        with atomic(path) as scratch, scratch.open("wb") as file:
            for pixels in checked_pixels(clip.entry, cancelled):
                file.write(resize(pixels, *self.shape[:2]).data)
            if file.tell() != len(clip) * self.frame_bytes:
                raise UserError(f"{clip.entry.source}: it changed while it was being read; run again")

    def read(self, clip: int, frames: Sequence[int], out: np.ndarray | None = None) -> np.ndarray:
        """uint8 [n, H, W, 3]."""
        out = np.empty((len(frames), *self.shape), np.uint8) if out is None else out
        with self.paths[clip].open("rb", buffering=0) as file:
            for frame, target in zip(frames, out, strict=True):
                file.seek(frame * self.frame_bytes)
                if file.readinto(target.data.cast("B")) != self.frame_bytes:
                    raise OSError(f"{self.paths[clip]} has no frame {frame}")
        return out
