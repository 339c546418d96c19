"""`scheme="sparse"` for a user's model: its layers run on a snippet's background, and where each frame moves."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from typing_extensions import override

from scnn.acceleration.layers import Layers, RunSnippet, Sharing
from scnn.engine.engine import Engine
from scnn.engine.sparse.blocks import Stem
from scnn.engine.sparse.layout import Layout
from scnn.engine.sparse.motion import find_motion
from scnn.engine.sparse.rewriting import rewrite
from scnn.engine.sparse.table import without_backgrounds
from scnn.schemes.motion import MotionTest, SparseSnippets, median_of, moving_cells, require_motion_test

LEAST_FRAMES = 3  # of fewer, the background would cost as much as it saves


@dataclass(frozen=True)
class SparseSharing(Sharing):
    """`threshold` counts 255ths of the frames' range of values, and `margin` counts cells. -1 makes every cell move."""

    threshold: int = 20
    margin: int = 4  # wider than our own detectors need, since a deep network sees far around a moving object
    N: int = 16

    def __post_init__(self) -> None:
        require_motion_test(self.threshold, self.margin)

    def test_for(self, images: Tensor) -> MotionTest:
        """Express the threshold in the units of these images, which the model may have normalised in any way."""
        colours = images[0].flatten(1)
        level = (colours.amax(1) - colours.amin(1)).max().item() / 255
        return MotionTest(self.threshold * level if self.threshold >= 0 else -1, self.margin)

    @override
    def runner(self, layers: Layers) -> RunSnippet:
        run = _OnKernels(layers) if layers.engine.has_sparse_kernels else _Reference(layers)
        layers.checked(partial(run, test=MotionTest(0, self.margin)), self.N)
        return lambda images: layers.dense(images) if len(images) < LEAST_FRAMES else run(images, self.test_for(images))

    @override
    def warnings(self, engine: Engine) -> list[str]:
        if engine.has_sparse_kernels:
            return []
        return ["It saves no time here: scheme='sparse' is fast only on a CPU, with a C++ compiler."]


class _OnKernels:
    def __init__(self, layers: Layers) -> None:
        self.layers, self.kernels = layers, layers.kernels()
        stem_for = partial(Stem, scale=torch.ones(3), shift=torch.zeros(3), change_gain=0, pixel_type=torch.float32)
        self.network = rewrite(layers.folded(), self.kernels, layers.example, stem_for, ranges={})

    def __call__(self, images: Tensor, test: MotionTest) -> list[Tensor]:
        motion = find_motion(images[None], self.kernels, test)
        if motion.is_dense[0]:
            return self.layers.dense(images)
        given = motion
        if not self.network.has_stem:
            given = torch.cat([motion.median, motion.frames[0]]).movedim(-1, 1).to(self.kernels.dtype)  # type: ignore[assignment]
        return [without_backgrounds(maps, 1) for maps in self.network.graph(given, Layout(motion.cells, self.kernels))]


class _Reference:
    """It gives the same answers on any device, and saves no time."""

    def __init__(self, layers: Layers) -> None:
        self.dtype = layers.engine.dtype
        self.network = layers.folded().to(self.dtype)

    def __call__(self, images: Tensor, test: MotionTest) -> list[Tensor]:
        median = median_of(images[None])
        cells = moving_cells(images[None], median, test).with_dense_snippets_filled()
        snippet = SparseSnippets(torch.cat([median[0], images]).to(self.dtype), cells)
        return [maps[1:] for maps in snippet.through(self.network).maps]
