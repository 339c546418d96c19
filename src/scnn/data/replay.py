"""A segment's frames from the cache, as a stream to score a detector on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.splits import Segment


@dataclass(eq=False)
class CachedFrame:
    """Its pixels are read only if they are asked for."""

    cache: FrameCache
    clip: int
    number: int
    time: float
    noise: float

    @cached_property
    def pixels(self) -> Tensor:
        pixels = torch.from_numpy(self.cache.read(self.clip, [self.number])[0])
        if not self.noise:
            return pixels
        seeded = torch.Generator().manual_seed(self.clip * 1_000_003 + self.number)  # all methods meet the same noise
        return torch.randn(pixels.shape, generator=seeded).mul_(self.noise).add_(pixels).round_().clamp_(0, 255).byte()


def replay(dataset: Dataset, cache: FrameCache, segment: Segment, noise: float = 0.0) -> Iterator[CachedFrame]:
    """`noise` is the deviation of Gaussian noise added to each resized frame, in grey levels."""
    times = dataset.clips[segment.clip].times
    return (CachedFrame(cache, segment.clip, at, float(times[at]), noise) for at in range(segment.start, segment.stop))
