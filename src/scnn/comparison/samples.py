"""A few stretches of adjacent frames, spread over a video."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch

from scnn.errors import UserError
from scnn.evaluation.contest import FrameInMemory
from scnn.inference.sources import frames_of, images_in, is_stored
from scnn.video.frames import Frame

LENGTH = 64  # of a stretch: one snippet of 16 at every 4th frame
LEAST_FRAMES = 2
FRAME_RATE = 30.0  # for a folder of frames. Skipping uses only the ratios of times


class Samples:
    """At most `count` stretches of a video file or a folder of frames. Only one is in memory at a time."""

    def __init__(self, source: str, count: int) -> None:
        if not is_stored(source):
            raise UserError(f"{source} is live; compare on a video file or a folder of frames")
        self.source = Path(source).expanduser()
        self.first = next(self._frames())
        # A video is counted by decoding, since the header of a trimmed one promises too many frames.
        self.total = len(images_in(self.source)) or sum(1 for _ in self._frames())
        if self.total < LEAST_FRAMES:
            raise UserError(f"{source} has one frame, and work is shared between adjacent frames of a video")
        self.length = min(LENGTH, self.total)
        count = min(count, self.total // self.length)
        # Each lies in the middle of its share of the video.
        self.starts = [((2 * number + 1) * self.total // count - self.length) // 2 for number in range(count)]

    def _frames(self) -> Iterator[Frame]:
        return frames_of(self.source, FRAME_RATE)

    def read(self, size: tuple[int, int], keep_originals: bool) -> Iterator[list[FrameInMemory]]:
        """Yield each stretch, scaled to this height and width."""
        frames, position = self._frames(), 0
        for start in self.starts:
            chosen = islice(frames, start - position, start - position + self.length)
            yield [in_memory(frame, size, keep_originals) for frame in chosen]
            position = start + self.length


def in_memory(frame: Frame, size: tuple[int, int], keep_original: bool = False) -> FrameInMemory:
    """Scale a frame to this height and width."""
    return FrameInMemory(frame.time, torch.from_numpy(frame.scaled(*size)), frame.pixels if keep_original else None)
