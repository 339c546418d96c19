"""A dataset, ready for use: its clips and their split."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.data import splits
from scnn.data.camera import moving_share
from scnn.data.clip import Entry, Listing, Problems
from scnn.data.index import Index, Reading, read_index
from scnn.data.lineage import Lineage, earlier_parts, lineage_of, respecting
from scnn.data.splits import Segment
from scnn.errors import UserError
from scnn.files import digest
from scnn.provenance import users_code
from scnn.targets import Description, build, offered
from scnn.tasks.base import Labelled, Task
from scnn.tasks.box import BoxTask

OWN_KEYS = ("name", "split", "label", "id", "first_frame", "predictions")  # the others are the target's arguments


def index_of(description: Description, cache: Path) -> Index:
    source = {key: value for key, value in description.items() if key not in OWN_KEYS and value is not None}
    usual = {"cache": cache} | ({"clips": source.pop("clips")} if "clips" in source else {})
    if not isinstance(predictions := description.get("predictions", False), bool):
        raise UserError(f"data.predictions must be true or false, not {predictions!r}")
    found = build(offered(source, "data", predictions=predictions, **usual), "data", kind=Iterable)
    listing = found if isinstance(found, Listing) else Listing(list(found), [], [])
    if not all(isinstance(entry, Entry) for entry in listing.entries):
        raise UserError(f"data._target_={source['_target_']} must give each sequence as an scnn.data.clip.Entry")
    code = users_code(source, "data")
    label, track = (None if description.get(key) is None else str(description[key]) for key in ("label", "id"))
    if description.get("first_frame") not in (None, 0, 1):
        raise UserError(f"data.first_frame must be 0 or 1, not {description['first_frame']}")
    reader = digest([code, source, usual.get("clips")]) if code else ""
    if (method := description.get("split", splits.DEFAULT)) not in (splits.DEFAULT, *splits.LABELS) and listing.entries:
        parts = splits.from_list(listing.entries, Path(method).expanduser())
        kept = [replace(entry, part=part) for entry, part in zip(listing.entries, parts, strict=True) if part >= 0]
        listing = listing._replace(entries=kept)  # those to skip are never read
    return read_index(listing, cache, Reading(label, track, description.get("first_frame"), reader))


def describe(description: Description) -> dict[str, Any]:
    """The data's fields in results."""
    return {
        "data": description.get("name", description["_target_"].rpartition(".")[2]),
        "data_root": description.get("root"),
        "synthetic": description["_target_"] == "scnn.data.sources.demo",
        "labels_are_predictions": description.get("predictions", False),
        "split": splits.label(description.get("split", splits.DEFAULT)),
    }


class Dataset:
    """`description` holds the config's `data.*` keys: a `_target_`, its arguments, and `split`.

    `kinds` are those of the labels that the task can learn from, its `labels`.
    """

    def __init__(
        self,
        description: Description,
        cache: str | Path = "outputs/cache",
        kinds: Sequence[str] = ("box", "point", "objects"),
    ) -> None:
        self.cache = Path(cache)
        index = index_of(description, self.cache)
        if problems := index.problems or index.obstacles(kinds):
            raise Problems(problems)
        self.clips, self.notes, self.files = index.clips, index.notes, index.fingerprint
        self.method = method = splits.resolved(self.clips, description.get("split", splits.DEFAULT))
        self.parts = splits.parts_of(self.clips, method)
        self.split = splits.segments_of(self.clips, self.parts)
        self.ancestry: Lineage = []
        self.annotations = [clip.annotations for clip in self.clips]
        self.task: Task = BoxTask()
        self.targets = self.task.targets(self.annotations)
        # Absolute paths hold in any working folder.
        paths = {"root": description.get("root"), "split": None if method in splits.LABELS else method}
        self.description = description | {"split": method}
        self.description |= {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}

    def seen_by(self, task: Task) -> "Dataset":
        """The same data, with that task's targets."""
        other = copy(self)
        other.task, other.targets = task, task.targets(self.annotations)
        other.notes = list(dict.fromkeys(self.notes + task.notes(self.annotations)))
        return other

    def after(self, lineage: Lineage) -> "Dataset":
        """The same data for weights with this past: what trained them is not validated on, nor either tested."""
        other = copy(self)
        other.ancestry = self.ancestry + [record for record in lineage if record not in self.ancestry]
        other.split = splits.segments_of(
            self.clips, respecting(self.parts, self.clips, other.ancestry, self.method == "video")
        )
        return other

    @cached_property
    def has_fixed_camera(self) -> bool:
        """In most of the clips that have training frames."""
        return moving_share([self.clips[index] for index in sorted({own.clip for own in self.split["train"]})]) < 0.5

    @property
    def fingerprint(self) -> str:
        return digest([self.files, self.split])

    @property
    def lineage(self) -> Lineage:
        """That of weights which are trained on this split."""
        own = lineage_of(self.clips, self.split, self.method == "video", self.ancestry)
        return self.ancestry + [record for record in own if record not in self.ancestry]

    def segments(self, part: str) -> list[Segment]:
        """`part` is a part of the split, or `all` the frames that the weights were neither trained nor validated on."""
        if part != "all":
            return self.split[part]
        fresh = [np.where(before >= 2, 2, -1) for before, _ in earlier_parts(self.clips, self.ancestry)]
        return splits.segments_of(self.clips, fresh)["test"]

    def run_start(self, segment: Segment) -> int:
        """The first frame after the last cut before the segment."""
        return max(start for start, _ in splits.unbroken_runs(self.clips[segment.clip]) if start <= segment.start)

    def labels(self, segment: Segment) -> Labelled:
        clip, frames = self.clips[segment.clip], slice(segment.start, segment.stop)
        names = (clip.entry.name, clip.entry.category, clip.entry.video)
        return Labelled(
            *names,
            clip.frame_rate,
            torch.from_numpy(clip.times[frames]),
            self.targets[segment.clip][frames],
            torch.from_numpy(clip.labelled[frames]),
            clip.size,
        )

    def visible_targets(self, part: str) -> Tensor:
        targets = torch.cat([self.targets[0][:0], *(self.targets[clip][a:b] for clip, a, b in self.segments(part))])
        return self.task.visible(targets)

    def require(self, *parts: str) -> None:
        for part in parts:
            if not len(self.visible_targets(part)):
                unseen = " that the checkpoint has not already met in training or validation" * bool(self.ancestry)
                raise UserError(f"the {part} part of data.split={self.method} has no frame with a target{unseen}")
