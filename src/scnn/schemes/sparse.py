"""The per-frame network, run once on a snippet's background and on each frame only where it moves."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from scnn.errors import require_range
from scnn.schemes.base import Multiplications, Search
from scnn.schemes.change import mean_of
from scnn.schemes.motion import (
    CELL,
    MotionTest,
    SparseSnippets,
    keeps_places,
    median_of,
    moving_cells,
    require_motion_test,
)
from scnn.schemes.snippet import Snippet

CAUTIOUS = MotionTest(threshold=5, margin=2)  # for weights that validation has chosen nothing for
THRESHOLDS = (2, 3, 4, 5, 6, 8, 12, 16, 20, 24, 32)
MARGINS = (2, 1)


class Sparse(Snippet):
    """It has the per-frame network's weights, and trains as that does.

    Training ends by choosing whichever of `threshold` and `margin` is None: the cheapest values that lose at most
    `tolerance` points on validation. A threshold of -1 makes every cell move.
    """

    depends_on_footage = True
    kernel_encoding = Snippet.kernel_encoding
    spreads_linearly = True
    motion: MotionTest

    def __init__(
        self,
        threshold: int | None = None,
        margin: int | None = None,
        tolerance: float = 0.5,
        N: int = 16,
        input: str = "rgb",
    ) -> None:
        super().__init__(m=None, N=N, input=input)
        require_range("scheme.tolerance", tolerance, 0, 100)
        self.threshold, self.margin, self.tolerance = threshold, margin, tolerance
        self.motion = MotionTest(
            CAUTIOUS.threshold if threshold is None else threshold, CAUTIOUS.margin if margin is None else margin
        )
        require_motion_test(*self.motion, prefix="scheme.")
        self.span, self.ceiling = N, float(N)  # if nothing moves, the background is all that is computed
        self.unused_arguments = ()

    @override
    def encode(self, frames: Tensor, scale: Tensor, shift: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.training:
            return super().encode(frames, scale, shift, *args, **kwargs)
        median = median_of(frames)
        cells = moving_cells(frames, median, self.motion).with_dense_snippets_filled()
        images = super().encode(torch.cat([median, frames], 1), scale, shift, background=mean_of(frames * 1.0))
        assert isinstance(images, Tensor)
        return SparseSnippets(images, cells)

    @override
    def through(self, network: Callable[[Tensor], Tensor], planes: Any) -> Any:
        return planes.through(network) if isinstance(planes, SparseSnippets) else network(planes)

    @override
    def spread(self, features: Any, first: nn.Module) -> Tensor:
        if not isinstance(features, SparseSnippets):
            return first(features)
        return features.through(first).frames() if keeps_places(first) else first(features.frames())

    @override
    def count_work(self, planes: Any) -> Counter[str]:
        fine, coarse = planes.cells
        dense_snippets = coarse.flatten(1).view(torch.uint8).amin(1).sum()
        return Counter(
            snippets=len(coarse),
            dense_snippets=int(dense_snippets),
            snippet_cells=coarse.numel(),
            background_cells=(len(coarse) - int(dense_snippets)) * coarse.shape[2:].numel(),
            fine_cells=int(fine.count_nonzero()),
            coarse_cells=int(coarse.count_nonzero()),
        )

    @override
    def describe_work(self, work: Counter[str], multiplications: Multiplications) -> dict[str, float]:
        in_fine_maps = sum(count for stride, count in multiplications.by_stride.items() if stride < CELL)
        fine_share = in_fine_maps / multiplications.total
        computed_cells = fine_share * work["fine_cells"] + (1 - fine_share) * work["coarse_cells"]
        return {
            "moving_cells": 100 * work["coarse_cells"] / work["snippet_cells"],
            "dense_snippets": 100 * work["dense_snippets"] / work["snippets"],
            "ceiling": work["snippet_cells"] / (computed_cells + work["background_cells"]),
        }

    @override
    def search(self) -> Search:
        thresholds = THRESHOLDS if self.threshold is None else [self.threshold]
        margins = MARGINS if self.margin is None else [self.margin]
        ladders = [[{"threshold": threshold, "margin": margin} for threshold in thresholds] for margin in margins]
        return Search(ladders, self.tolerance)

    @override
    def shortened(self, span: int) -> dict[str, Any]:
        return {"N": max(2, span)}

    @override
    def describe(self) -> dict[str, Any]:
        return super().describe() | {"motion_threshold": self.motion.threshold, "margin": self.motion.margin}
