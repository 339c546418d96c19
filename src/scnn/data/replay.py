"""A segment's frames from the cache, as a stream to score a detector on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.splits import Segment

FEW = 0.02  # the share of the scored frames that may lack the neighbours that the others have


@dataclass(eq=False)
class CachedFrame:
    """A frame of a clip, whose pixels are read only if they are asked for."""

    cache: FrameCache
    clip: int
    number: int
    time: float
    noise: float

    def _read(self, cache: FrameCache) -> Tensor:
        pixels = torch.from_numpy(cache.read(self.clip, range(self.number, self.number + 1))[0])
        if not self.noise:
            return pixels
        seeded = torch.Generator().manual_seed(self.clip * 1_000_003 + self.number)  # all methods get the same noise
        return torch.randn(pixels.shape, generator=seeded).mul_(self.noise).add_(pixels).round_().clamp_(0, 255).byte()

    @cached_property
    def pixels(self) -> Tensor:
        """The frame as uint8 [H, W, 3], at the detector's size."""
        return self._read(self.cache)

    @cached_property
    def original(self) -> np.ndarray:
        """The frame at the footage's size."""
        return self._read(self.cache.originals).numpy()


def replay(
    dataset: Dataset, cache: FrameCache, segment: Segment, context: int, every: int, noise: float = 0.0
) -> Iterator[CachedFrame]:
    """Yield the segment, after as many earlier frames as make its snippets and the gaps between key frames whole.

    `noise` is the deviation of Gaussian noise added to each frame, after any resizing, in grey levels.
    """
    gaps = max(context - 1, math.ceil((segment.stop - segment.start - 1) / every))
    first, times = max(dataset.run_start(segment), segment.stop - 1 - gaps * every), dataset.clips[segment.clip].times
    return (CachedFrame(cache, segment.clip, at, float(times[at]), noise) for at in range(first, segment.stop))


def longest_context(dataset: Dataset, segments: Sequence[Segment]) -> int:
    """Return the most adjacent frames that all but a few of these frames can be run among."""
    contexts = [segment.stop - dataset.run_start(segment) for segment in segments]
    return int(np.quantile(np.repeat(contexts, [stop - start for _, start, stop in segments]), FEW, method="lower"))
