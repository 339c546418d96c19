"""A sparse detector's forward pass on our kernels."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor, nn

from scnn.engine import pipelines
from scnn.engine.folding import fold
from scnn.engine.operations import Kernels
from scnn.engine.sparse.blocks import Stem
from scnn.engine.sparse.layout import Layout
from scnn.engine.sparse.motion import Motion, find_motion
from scnn.engine.sparse.rewriting import rewrite
from scnn.engine.sparse.table import has_rows, materialise, without_backgrounds
from scnn.model.detector import Detector, Forward
from scnn.schemes.motion import SparseSnippets, keeps_places


def sparse(detector: Detector, dtype: torch.dtype, cache: Path, *, int8: bool = False) -> Forward:
    """Return the pass that computes only where the snippets move. Those that move too much take the dense kernels."""
    stages = _Stages(detector, dtype, cache, int8)
    return replace(detector.stages, encode=stages.find_motion, backbone=stages.features, spread=list, head=stages.head)


class _Stages:
    """Between the backbone and the head, a batch is a list of parts: tables, and the dense snippets' maps."""

    def __init__(self, detector: Detector, dtype: torch.dtype, cache: Path, int8: bool) -> None:
        scheme, encoding = detector.scheme, detector.scheme.kernel_encoding
        assert scheme.motion is not None and encoding is not None
        self.detector, self.int8 = detector, int8
        self.kernels = Kernels(1, 0, False, detector.device, dtype, cache)
        self.find_motion = partial(
            find_motion, kernels=self.kernels, test=scheme.motion, change_gain=encoding.change_gain
        )

        is_first_sparse = keeps_places(getattr(detector.head, "first", None))
        network = pipelines.fusable(detector) if is_first_sparse else nn.Sequential(detector.backbone)
        self.has_first_layer = len(network) > 1
        scale, shift = detector.pixel_scale, detector.pixel_shift
        stem_for = partial(Stem, scale=scale, shift=shift, change_gain=encoding.change_gain, pixel_type=torch.uint8)
        example, ranges = detector.example_image(), detector.ranges if int8 else {}
        self.network = rewrite(fold(network, None, example), self.kernels, example, stem_for, ranges)

    @cached_property
    def dense(self) -> Forward:
        """The pass on whole frames, which footage from a fixed camera may never need."""
        per_frame = self.detector.variant(self.detector.spec.baseline)
        return pipelines.fused(per_frame, self.kernels.dtype, self.kernels.cache, int8=self.int8)

    def features(self, motion: Motion) -> list[Tensor]:
        """Run the backbone and the head's first layer on each stretch of sparse snippets, and on each dense snippet."""
        parts: list[Tensor] = []
        for are_dense, stretch in groupby(range(len(motion.frames)), motion.is_dense.__getitem__):
            numbers = list(stretch)
            part = motion.part(slice(numbers[0], numbers[-1] + 1))
            if are_dense:  # one at a time, since the library prepares each size of batch anew
                parts += map(self._dense_features, part.frames.movedim(-1, 2).split(1))
            else:
                parts.append(self._sparse_features(part))
        return parts

    def _dense_features(self, snippet: Tensor) -> Tensor:
        return self.dense.spread(self.dense.backbone(self.dense.encode(snippet)))

    def _sparse_features(self, motion: Motion) -> Tensor:
        given: Motion | Tensor = motion
        if not self.network.has_stem:
            given = self.detector.stages.encode(motion.frames.movedim(-1, 2)).maps.to(self.kernels.dtype)
        maps = self.network.graph(given, Layout(motion.cells, self.kernels)).float()
        if self.has_first_layer:  # which is a convolution, and so has given a table
            return without_backgrounds(maps, len(motion.frames))
        return self.detector.stages.spread(SparseSnippets(materialise(maps), motion.cells))

    def head(self, parts: list[Tensor]) -> Tensor:
        """Run the rest of the head. Its pointwise layers see only a table's rows."""
        raw = [materialise(self.detector.head(part)) if has_rows(part) else self.dense.head(part) for part in parts]
        return raw[0] if len(raw) == 1 else torch.cat(raw)
