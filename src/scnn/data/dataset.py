"""A dataset, ready for use: its clips, their split, and a task's targets."""

import math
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
from scnn.data.cache import FrameCache
from scnn.data.camera import moving_camera_share
from scnn.data.clip import Entry, Listing, Problems, evenly_spaced
from scnn.data.index import Index, LabelOptions, read_index
from scnn.data.lineage import Lineage, earlier_splits, lineage_of, merged, respecting
from scnn.data.splits import Segment
from scnn.errors import UserError, require_range
from scnn.files import digest
from scnn.provenance import users_code
from scnn.targets import DEMO, Description, build, offered
from scnn.tasks import ClipLabels, Task
from scnn.tasks.labels import LABEL_KINDS

# The other `data.*` keys are the target's arguments.
COMMON_KEYS = (
    "name",
    "split",
    "label",
    "id",
    "first_frame",
    "format",
    "label_every",
    "check_order",
    "predictions",
    "compress",
)


def _flag(description: Description, key: str, default: bool) -> bool:
    if not isinstance(value := description.get(key, default), bool):
        raise UserError(f"data.{key} must be true or false, not {value!r}")
    return value


def _list_sequences(source: Description, **offers: Any) -> Listing:
    arguments = {key: value for key, value in source.items() if key != "clips"}
    extras = {"clips": source["clips"]} if "clips" in source else {}  # the demo's key, which others may inherit
    built = build(offered(arguments, "data", **offers, **extras), "data", kind=Iterable)
    listing = built if isinstance(built, Listing) else Listing(list(built), [], [])
    if not all(isinstance(entry, Entry) for entry in listing.entries):
        raise UserError(f"data._target_={source['_target_']} must give each sequence as an scnn.data.clip.Entry")
    return listing


def _label_options(description: Description, source: Description) -> LabelOptions:
    if (first_frame := description.get("first_frame")) not in (None, 0, 1):
        raise UserError(f"data.first_frame must be 0 or 1, not {first_frame}")
    if (label_every := description.get("label_every")) is not None:
        require_range("data.label_every", label_every, 1, 10_000)
    label, track = (None if description.get(key) is None else str(description[key]) for key in ("label", "id"))
    code, check_order = users_code(source, "data"), _flag(description, "check_order", True)
    reader = digest([code, source | {"root": None}]) if code else ""
    return LabelOptions(label, track, first_frame, description.get("format"), label_every, check_order, reader)


def index_of(description: Description, cache: Path) -> Index:
    """Find and read the clips that the config's `data.*` keys describe."""
    source = {key: value for key, value in description.items() if key not in COMMON_KEYS and value is not None}
    options, predictions = _label_options(description, source), _flag(description, "predictions", False)
    listing = _list_sequences(source, cache=cache, predictions=predictions, format=options.format)
    if (method := description.get("split", splits.AUTO)) not in (splits.AUTO, *splits.METHODS) and listing.entries:
        assigned = zip(listing.entries, splits.from_list(listing.entries, Path(method).expanduser()), strict=True)
        kept = [replace(entry, split=split) for entry, split in assigned if split != splits.LEFT_OUT]
        listing = listing._replace(entries=kept)  # those to skip are never read
    index = read_index(listing, cache, options)
    if method == splits.AUTO and splits.has_given_split(index.clips) and (leak := splits.leak_in_given(index.clips)):
        index.notes.append(f"The dataset's own split is not used, since it would leak: {leak}")
    return index


def describe(description: Description) -> dict[str, Any]:
    """Return the data's fields in result.json."""
    return {
        "data": description.get("name", description["_target_"].rpartition(".")[2]),
        "data_root": description.get("root"),
        "synthetic": description["_target_"] == DEMO,
        "labels_are_predictions": description.get("predictions", False),
        "split": splits.describe(description.get("split", splits.AUTO)),
    }


class Dataset:
    """The clips that `description` names: a `_target_`, its arguments, and the other `data.*` keys of the config.

    Labels that are not of these `kinds` are refused. Its targets are one box a frame, until `for_task` says otherwise.
    """

    def __init__(
        self, description: Description, cache: str | Path = "outputs/cache", kinds: Sequence[str] = LABEL_KINDS
    ) -> None:
        self.cache = Path(cache)
        self.index = index_of(description, self.cache)
        if problems := self.index.problems or self.index.obstacles(kinds):
            raise Problems(problems)
        self.clips, self.notes = self.index.clips, self.index.notes
        self.method = splits.resolved(self.clips, description.get("split", splits.AUTO))
        self.assignment = splits.assign(self.clips, self.method)
        self.split = splits.segments_of(self.clips, self.assignment)
        self.ancestry: Lineage = []  # the frames that the starting weights have seen
        self.annotations = [clip.annotations for clip in self.clips]
        self.task = Task()
        self.task_description: Description = {}
        self.targets = self.task.targets(self.annotations)
        # Absolute paths hold in any working folder.
        paths = {"root": description.get("root"), "split": None if self.method in splits.METHODS else self.method}
        self.description = description | {"split": self.method}
        self.description |= {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}

    def for_task(self, description: Description) -> "Dataset":
        """Return the same data with a task's targets."""
        if description == self.task_description:
            return self
        other, task = copy(self), build(description, "task", kind=Task)
        if problems := self.index.obstacles(task.label_kinds):
            raise Problems(problems)
        other.task, other.task_description, other.targets = task, description, task.targets(self.annotations)
        other.notes = self.index.notes + task.notes(self.annotations)
        return other

    def without_leaks_from(self, lineage: Lineage) -> "Dataset":
        """Return the same data for weights with this past: what trained them is not validated on, nor either tested."""
        other = copy(self)
        other.ancestry = merged(self.ancestry, lineage)
        assignment = respecting(self.assignment, self.clips, other.ancestry, self.method == "video")
        other.split = splits.segments_of(self.clips, assignment)
        for name in ("lineage", "has_fixed_camera"):  # they follow from the split
            vars(other).pop(name, None)
        return other

    @cached_property
    def has_fixed_camera(self) -> bool:
        """Whether the camera is fixed in most of the clips that have training frames."""
        numbers = sorted({segment.clip for segment in self.split["train"]})
        return moving_camera_share([self.clips[number] for number in numbers]) < 0.5

    @property
    def fingerprint(self) -> str:
        """A digest of the frames, the labels and the split, which is the same for a copy of the files."""
        return digest([self.index.fingerprint, self.split])

    @cached_property
    def lineage(self) -> Lineage:
        """The frames that weights have seen once they are trained on this split."""
        return merged(self.ancestry, lineage_of(self.clips, self.split, self.method == "video", self.ancestry))

    def segments(self, split: str) -> list[Segment]:
        """Return a split's segments, or with `all` those that the weights were neither trained nor validated on."""
        if split != "all":
            return self.split[split]
        histories = earlier_splits(self.clips, self.ancestry)
        unseen = [np.where(before >= splits.TEST, splits.TEST, splits.LEFT_OUT) for before, _ in histories]
        return splits.segments_of(self.clips, unseen)["test"]

    def sample(self, split: str, frames: int, piece_frames: int) -> list[Segment]:
        """Return evenly spaced pieces of a split with about so many frames, or all of a split that is no larger."""
        if splits.count_frames(self.split[split]) <= frames:
            return self.split[split]
        pieces = [
            Segment(clip, first, min(first + piece_frames, stop))
            for clip, start, stop in self.split[split]
            for first in range(start, stop, piece_frames)
            if self.clips[clip].labelled[first : min(first + piece_frames, stop)].any()
        ]
        pieces.sort(key=lambda piece: not self.frames_with_a_target(piece).any())  # so that rare targets are drawn too
        return sorted(evenly_spaced(pieces, math.ceil(frames / piece_frames)))

    def frames(self, height: int | None, width: int | None) -> FrameCache:
        """Return the clips' frames at this size, or at their own. They are decoded on first use."""
        return FrameCache(self.clips, height, width, self.cache, _flag(self.description, "compress", False))

    def steps_per_epoch(self, frames_per_step: int) -> int:
        """Count the steps in which training draws as many frames as it has."""
        return math.ceil(splits.count_frames(self.split["train"]) / frames_per_step)

    def run_start(self, segment: Segment) -> int:
        """Return the first frame after the last cut before the segment."""
        return max(start for start, _ in splits.unbroken_runs(self.clips[segment.clip]) if start <= segment.start)

    def labels(self, segment: Segment) -> ClipLabels:
        """Return a segment's targets, with all that an evaluator may want to know of its clip."""
        clip, frames = self.clips[segment.clip], slice(segment.start, segment.stop)
        return ClipLabels(
            clip=clip.entry.name,
            category=clip.entry.category,
            video=clip.entry.video,
            frame_rate=clip.frame_rate,
            times=torch.from_numpy(clip.times[frames]),
            targets=self.targets[segment.clip][frames],
            labelled=torch.from_numpy(clip.labelled[frames]),
            size=clip.size,
        )

    def frames_with_a_target(self, segment: Segment) -> Tensor:
        """Tell for each frame of a segment whether it is labelled with a target that counts."""
        labels = self.labels(segment)
        return self.task.has_target(labels.targets) & labels.labelled

    def boxes(self, split: str) -> Tensor:
        """Return the boxes [K, 4] of a split's targets."""
        targets = [self.targets[clip][start:stop] for clip, start, stop in self.segments(split)]
        return self.task.boxes(torch.cat([self.targets[0][:0], *targets]))

    def require(self, *names: str) -> None:
        """Refuse the data if one of these splits has no target."""
        for split in names:
            if not any(self.frames_with_a_target(segment).any() for segment in self.segments(split)):
                unseen = " that the checkpoint has not already seen in training or validation" if self.ancestry else ""
                raise UserError(f"the {split} split of data.split={self.method} has no frame with a target{unseen}")
