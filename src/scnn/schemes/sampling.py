"""The second part of a scheme: what the sampler draws for its training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from scnn.targets import Description


@dataclass(frozen=True)
class Sampling:
    """What a training batch holds, once pretraining on shuffled frames is over."""

    example_frames: int = 1  # the adjacent frames that one example has targets for
    pretrains: bool = False  # whether the weights of the per-frame network are a start for this one
    is_per_frame: bool = False  # whether it trains just as that network does
    source_count: int = 0  # m: an example takes 1 + m passes through the backbone
    background_frames: int = 0  # if not 0, `encode` gets the mean of so many frames as `background` [B, 1, 3, H, W]
    # From whole uint8 snippets [B, n, 3, H, W] and a seed to what `encode` gets as `sources` [B, n, m].
    find_sources: Callable[[Tensor, int], Tensor] | None = None


class View(ABC):
    """A further network of a scheme, of the same backbone and head, that sees windows of the full-size frames."""

    side: int  # of a window, in pixels
    stride: int  # at which its backbone is cut
    scheme: Description
    typical: Tensor  # boxes [K, 4], as large as its targets are in a window

    @abstractmethod
    def example(
        self, frames: Sequence[Any], targets: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cut windows [n, side, side, 3] from n adjacent frames, whose first has a target. Return their targets too."""
