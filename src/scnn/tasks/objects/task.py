"""The objects task, and how it reads its labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from scnn.errors import require_range
from scnn.tasks import Annotations, Decoder, Detections, Task
from scnn.tasks.objects.criterion import ObjectsCriterion
from scnn.tasks.objects.evaluator import ObjectsEvaluator
from scnn.tasks.objects.head import CentreHead
from scnn.tasks.objects.presenter import ObjectsPresenter
from scnn.tasks.objects.targets import is_scored
from scnn.tasks.objects.tracker import ObjectsTracker

UNNAMED = "object"
UNKNOWN = -1


class ObjectsDecoder(Decoder):
    """Its rows are a box, a class and a confidence, `most` of them for each frame."""

    def __init__(self, most: int) -> None:
        self.most = most

    @override
    def decode(self, head: CentreHead, raw: Tensor) -> Tensor:
        return head.detect(raw, self.most)

    @override
    def unpack(self, rows: Tensor) -> Detections:
        return Detections(confidence=rows[..., 5], boxes=rows[..., :4], classes=rows[..., 4].long())


class ObjectsTask(Task):
    """Any number of objects of these classes, of which a frame can have `most` detections."""

    head = CentreHead
    label_kinds = ("objects", "box")

    def __init__(self, classes: Sequence[str] = (UNNAMED,), most: int = 100) -> None:
        require_range("task.most", most, 1, 100_000)
        self.classes = list(map(str, classes))
        self.criterion = ObjectsCriterion()
        self.decoder = ObjectsDecoder(most)
        self.tracker = ObjectsTracker()
        self.evaluator = ObjectsEvaluator(self.classes)
        self.presenter = ObjectsPresenter(self.classes)

    @classmethod
    def settings_for(cls, clips: Sequence[Annotations]) -> dict[str, Any]:
        """Take the classes from the labels. Unnamed objects are of the one named class, if there is just one."""
        names = _names_in(clips)
        named = sorted(names - {""})
        classes = named if len(named) == 1 else sorted({name or UNNAMED for name in names})
        crowd = max(_largest_crowd(clip.frame[~clip.ignored]) for clip in clips)
        return {"classes": classes, "most": max(100, 2 * crowd)}

    @override
    def targets(self, clips: Sequence[Annotations]) -> list[Tensor]:
        """Return [frames, K, 6] for each clip. Objects of a class that the detector does not know are left out."""
        numbers, tables = self._class_numbers(clips), []
        slots = max(_largest_crowd(clip.frame) for clip in clips)
        for clip in clips:
            classes = np.array([numbers.get(name, UNKNOWN) for name in clip.names.tolist()])
            classes = np.where(clip.ignored & (clip.names == ""), UNKNOWN, classes)
            kept = clip.ignored | (classes != UNKNOWN)
            frames = clip.frame[kept]
            slot_in_frame = np.arange(len(frames)) - np.searchsorted(frames, frames)
            table = np.full((clip.frames, slots, 6), np.nan, np.float32)
            table[frames, slot_in_frame] = np.c_[clip.boxes, classes, clip.ignored][kept]
            tables.append(torch.from_numpy(table))
        return tables

    @override
    def has_target(self, targets: Tensor) -> Tensor:
        return is_scored(targets).any(1)

    @override
    def boxes(self, targets: Tensor) -> Tensor:
        return targets[is_scored(targets)][:, :4]

    @override
    def notes(self, clips: Sequence[Annotations]) -> list[str]:
        numbers = self._class_numbers(clips)
        unknown = sorted(name or "(unnamed)" for name in _names_in(clips) if numbers[name] == UNKNOWN)
        if not unknown:
            return []
        return [f"the detector has no class for {', '.join(unknown)}, so those objects count as background"]

    def _class_numbers(self, clips: Sequence[Annotations]) -> dict[str, int]:
        """Map each name to its class. A detector that was trained without names takes every object."""
        known = {name: number for number, name in enumerate(self.classes)}
        known[""] = 0 if len(known) == 1 else known.get(UNNAMED, UNKNOWN)
        return dict.fromkeys(_names_in(clips), 0 if self.classes == [UNNAMED] else UNKNOWN) | known


def _names_in(clips: Sequence[Annotations]) -> set[str]:
    return {name for clip in clips for name in clip.names[~clip.ignored].tolist()}


def _largest_crowd(frame_of_each_row: np.ndarray) -> int:
    return int(np.bincount(frame_of_each_row, minlength=1).max(initial=1))
