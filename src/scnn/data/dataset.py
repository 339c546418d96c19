"""A dataset, ready for use: its clips and their split."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from scnn.data import demo, splits
from scnn.data.clip import Problems
from scnn.data.index import LAYOUTS, Index, read_index
from scnn.data.splits import Segment
from scnn.detection.boxes import has_target
from scnn.detection.metrics import ClipLabel
from scnn.errors import UserError
from scnn.files import digest
from scnn.network.registry import require_choice


@dataclass(frozen=True)
class DataSpec:
    name: str = "demo"
    root: str | None = None
    split: str = "time"
    clips: int | None = None  # how many the demo generates

    def __post_init__(self) -> None:
        require_choice("data", self.name, ("demo", *LAYOUTS))
        if self.synthetic and self.root is not None:
            raise UserError("data=demo generates its own clips; for data.root add data=videos, data=dac or data=uav123")
        if self.synthetic and (self.clips or 0) < 3:
            raise UserError(f"data.clips must be at least 3, not {self.clips}")
        if not self.synthetic and not self.root:
            raise UserError(f"data={self.name} needs data.root=FOLDER")
        if self.root and not Path(self.root).expanduser().is_dir():
            raise UserError(f"data.root={self.root} is not a folder")

    @property
    def synthetic(self) -> bool:
        return self.name == "demo"

    def index(self, cache: Path) -> Index:
        if self.root is None:
            return read_index("videos", demo.generate(cache / "demo", self.clips or 0), cache)
        return read_index(self.name, Path(self.root).expanduser(), cache)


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
        return [ClipLabel(clip.entry.name, clip.entry.category, clip.entry.video, clip.frame_rate) for clip in self.clips]

    def targets_of(self, segment: Segment) -> Tensor:
        return self.targets[segment.clip][segment.start : segment.stop]

    def boxes_in(self, part: str) -> Tensor:
        """The [n, 4] boxes of the part's frames that have a target."""
        boxes = torch.cat([torch.empty(0, 4), *map(self.targets_of, self.split[part])])
        return boxes[has_target(boxes)]

    def frames_in(self, part: str) -> int:
        return sum(segment.stop - segment.start for segment in self.split[part])

    def require(self, *parts: str) -> None:
        for part in parts:
            if not len(self.boxes_in(part)):
                raise UserError(f"the {part} part of data.split={self.spec.split} has no frame with a target")
