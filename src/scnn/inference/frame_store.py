"""Full-size frames that must wait for their detections: in memory up to a budget, and on disk beyond it."""

import weakref
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from scnn.engine.process import return_freed_memory

BUDGET_BYTES = 250_000_000
LARGEST_HELD = 1920 * 1200 * 3  # with larger frames, the decoder and the encoder need that memory


def fits_in_memory(total_bytes: int, largest_bytes: int) -> bool:
    """Tell whether frames may wait in memory, given the size of them all and of the largest."""
    return total_bytes <= BUDGET_BYTES and largest_bytes <= LARGEST_HELD


class OnDisk:
    """A frame that is sliced like an array, and read only there. Its file goes with it."""

    def __init__(self, pixels: np.ndarray, folder: TemporaryDirectory[str], number: int) -> None:
        self.shape, self.folder, self.path = pixels.shape, folder, Path(folder.name, str(number))
        pixels.tofile(self.path)
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(np.memmap(self.path, np.uint8, "r", shape=self.shape)[index])


class FrameStore:
    """Holds frames under `cache`. A frame's room is given back when nothing refers to it any more."""

    def __init__(self, cache: Path) -> None:
        self.cache, self.numbers = cache, count()
        self.in_memory = weakref.WeakValueDictionary[int, np.ndarray]()
        self.folder: TemporaryDirectory[str] | None = None

    def keep(self, pixels: np.ndarray) -> np.ndarray | OnDisk:
        """Return a frame's uint8 pixels themselves, or a stand-in for them on disk."""
        frames = (reference() for reference in self.in_memory.valuerefs())  # a copy, since another thread drops them
        held_bytes = sum(frame.nbytes for frame in frames if frame is not None)
        if not fits_in_memory(held_bytes + pixels.nbytes, pixels.nbytes):
            if self.folder is None:
                self.cache.mkdir(parents=True, exist_ok=True)
                self.folder = TemporaryDirectory(prefix="waiting-frames-", dir=self.cache)
                return_freed_memory(pixels.nbytes)
            return OnDisk(pixels, self.folder, next(self.numbers))
        self.in_memory[next(self.numbers)] = pixels
        return pixels
