"""The two formats in which the frame cache stores a clip. Both give back exactly what was written."""

import struct
from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

FrameShape = tuple[int, int, int]


class RawFrames:
    """A clip's uint8 frames [n, H, W, 3], one after the other. A crop costs only its own pixels."""

    suffix = ".rgb"

    def __init__(self, path: Path, count: int, frame_shape: FrameShape) -> None:
        self.path, self.count, self.frame_shape = path, count, frame_shape

    @property
    def raw_bytes(self) -> int:
        """The size of its frames in memory."""
        return self.count * prod(self.frame_shape)

    @property
    def least_bytes(self) -> int:
        """The room that its file is sure to need."""
        return self.raw_bytes

    def is_whole(self) -> bool:
        """Tell whether the file exists and has not been cut short."""
        return self.path.exists() and self.path.stat().st_size == self.raw_bytes

    def write(self, frames: Iterable[np.ndarray], file: BinaryIO) -> None:
        """Write the frames to an open file."""
        for frame in frames:
            file.write(frame.data)

    def read(self, numbers: range) -> np.ndarray:
        """Return some frames, for reading only. Their pixels are fetched when they are used."""
        mapped = np.memmap(self.path, np.uint8, "r", shape=(self.count, *self.frame_shape)).view(np.ndarray)
        return mapped[numbers.start : numbers.stop : numbers.step]


class CompressedFrames(RawFrames):
    """Each frame compressed by LZ4, and then a table of where each starts. A crop costs its whole frame."""

    suffix = ".lz4"
    EFFORT = 3  # LZ4's level of high compression; higher ones take far longer, and save little

    @property
    def least_bytes(self) -> int:
        """The size of the table, since the rest depends on the footage."""
        return 8 * (self.count + 1)

    def is_whole(self) -> bool:
        """Tell whether the file ends with its table, whose last entry is the table's own place."""
        if not self.path.exists() or (table_start := self.path.stat().st_size - self.least_bytes) <= 0:
            return False
        with self.path.open("rb") as file:
            file.seek(-8, 2)
            return struct.unpack("<q", file.read()) == (table_start,)

    def write(self, frames: Iterable[np.ndarray], file: BinaryIO) -> None:
        """Write the frames to an open file."""
        import lz4.block

        starts = [0]
        for frame in frames:
            file.write(lz4.block.compress(frame.data, "high_compression", compression=self.EFFORT))
            starts.append(file.tell())
        file.write(np.array(starts, "<i8").data)

    def read(self, numbers: range) -> np.ndarray:
        """Return some frames, for reading only."""
        import lz4.block

        frames = []
        with self.path.open("rb", buffering=0) as file:
            file.seek(-self.least_bytes, 2)
            starts = np.frombuffer(file.read(self.least_bytes), "<i8")
            for number in numbers:
                file.seek(starts[number])
                frames.append(lz4.block.decompress(file.read(starts[number + 1] - starts[number])))
        return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *self.frame_shape)
