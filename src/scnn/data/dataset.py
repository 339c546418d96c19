"""A dataset, ready for use: its clips and their split."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from scnn.data import demo, splits
from scnn.data.clip import Problems
from scnn.data.index import Index, read_index
from scnn.data.spec import DataSpec
from scnn.data.splits import Segment
from scnn.detection.boxes import has_target
from scnn.detection.metrics import ClipLabel
from scnn.errors import UserError
from scnn.files import digest


def index_of(spec: DataSpec, cache: Path) -> Index:
    if spec.root is None:
        return read_index("videos", demo.generate(cache / "demo", spec.clips or 0), cache)
    return read_index(spec.name, Path(spec.root).expanduser(), cache)


class Dataset:
    def __init__(self, spec: DataSpec, index: Index) -> None:
        if index.problems:
            raise Problems(index.problems)
        self.spec, self.clips, self.notes = spec, index.clips, index.notes
        self.split = splits.split(self.clips, spec.split)
        self.fingerprint = digest([index.fingerprint, self.split])
        self.targets = [torch.from_numpy(clip.targets()) for clip in self.clips]

    @cached_property
    def labels(self) -> list[ClipLabel]:
        return [
            ClipLabel(clip.entry.name, clip.entry.category, clip.entry.video, clip.frame_rate) for clip in self.clips
        ]

    def segments(self, part: str) -> list[Segment]:
        """`part` is a part of the split, or `all`."""
        if part != "all":
            return self.split[part]
        return [Segment(index, *run) for index, clip in enumerate(self.clips) for run in splits.unbroken_runs(clip)]

    def targets_of(self, segment: Segment) -> Tensor:
        return self.targets[segment.clip][segment.start : segment.stop]

    def boxes_in(self, part: str) -> Tensor:
        """The [n, 4] boxes of the part's frames that have a target."""
        boxes = torch.cat([torch.empty(0, 4), *map(self.targets_of, self.segments(part))])
        return boxes[has_target(boxes)]

    def frames_in(self, part: str) -> int:
        return sum(segment.stop - segment.start for segment in self.split[part])

    def require(self, *parts: str) -> None:
        for part in parts:
            if not len(self.boxes_in(part)):
                raise UserError(f"the {part} part of data.split={self.spec.split} has no frame with a target")
