"""The task. Its modules that need SciPy, pycocotools or Pillow are imported late, for `scnn.load`'s sake."""

import colorsys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from scnn.errors import UserError, require_range
from scnn.tasks.base import Annotations, Labelled, Opener, Scores, Task, Term
from scnn.tasks.box.geometry import in_pixels
from scnn.tasks.objects import losses
from scnn.tasks.objects.columns import CLASS, CONFIDENCE, ID, IGNORED
from scnn.tasks.objects.head import CentreHead
from scnn.tasks.presence import best_threshold

UNNAMED = "object"


class Object(NamedTuple):
    """A visible object's box: its top-left corner and size, in pixels of the frame as a player shows it."""

    frame: int
    time: float
    x: float
    y: float
    w: float
    h: float
    confidence: float
    visible: int
    id: int
    label: str


class ObjectsTask(Task):
    """`most` is how many detections a frame can have."""

    head = CentreHead
    objective = "ap"
    headline = ("map", "ap", "hit_rate")
    labels = ("objects", "box")
    links = True
    fields = Object._fields

    def __init__(self, classes: Sequence[str] = (UNNAMED,), most: int = 100) -> None:
        require_range("task.most", most, 1, 100_000)
        self.classes, self.most = list(map(str, classes)), most

    @classmethod
    def settings_for(cls, clips: Sequence[Annotations]) -> dict[str, Any]:
        """Unnamed objects are of the one named class, if there is just one."""
        names = {name for own in clips for name in own.names[~own.ignored].tolist()}
        named = sorted(names - {""})
        crowd = max(max(Counter(own.frame[~own.ignored].tolist()).values(), default=0) for own in clips)
        classes = named if len(named) == 1 else sorted({name or UNNAMED for name in names})
        return {"classes": classes, "most": max(100, 2 * crowd)}

    def _numbers(self, clips: Sequence[Annotations]) -> dict[str, int]:
        """Each name's class, or -1. A detector that was trained without names takes every object."""
        known = {name: number for number, name in enumerate(self.classes)}
        known[""] = 0 if len(known) == 1 else known.get(UNNAMED, -1)
        unknown = 0 if self.classes == [UNNAMED] else -1
        return {name: known.get(name, unknown) for own in clips for name in own.names[~own.ignored].tolist()} | known

    def notes(self, clips: Sequence[Annotations]) -> list[str]:
        counted = {name for own in clips for name in own.names[~own.ignored].tolist()}
        names = sorted(
            name or "(unnamed)" for name, number in self._numbers(clips).items() if number < 0 and name in counted
        )
        return [f"the detector has no class for {', '.join(names)}, so those objects count as background"] * bool(names)

    def targets(self, clips: Sequence[Annotations]) -> list[Tensor]:
        """[frames, K, 6] for each clip. Objects of a class that the detector does not know are left out."""
        numbers = self._numbers(clips)
        tables, slots = [], max(np.bincount(own.frame, minlength=1).max(initial=1) for own in clips)
        for own in clips:
            classes = np.array([numbers.get(name, -1) for name in own.names.tolist()])
            classes = np.where(own.ignored & (own.names == ""), -1, classes)
            rows, kept = np.c_[own.boxes, classes, own.ignored], own.ignored | (classes >= 0)
            table, frames = np.full((own.frames, slots, 6), np.nan, np.float32), own.frame[kept]
            table[frames, np.arange(len(frames)) - np.searchsorted(frames, frames)] = rows[kept]
            tables.append(torch.from_numpy(table))
        return tables

    def visible(self, targets: Tensor) -> Tensor:
        return targets[targets[..., IGNORED] == 0][:, :4]

    def loss_terms(self, centre: float = 1.0, box: float = 2.0) -> dict[str, Term]:
        return {"centre": Term(centre, losses.centre_loss), "box": Term(box, losses.box_loss)}

    def match(self, head: CentreHead, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> losses.Matched:
        return losses.match(raw, targets.flatten(0, 1), labelled.flatten())

    def decode(self, head: CentreHead, raw: Tensor) -> Tensor:
        return head.detect(raw, self.most)

    def candidates(self, head: Any, raw: Tensor, count: int) -> Tensor:
        raise UserError("scheme=follow keeps one window on one target; pick it with data.id= and task=box")

    def link(self, found: Iterator[tuple[Any, Tensor]]) -> Iterator[tuple[Any, Tensor]]:
        from scnn.tasks.objects.matching import identified

        return identified(found, self.threshold)

    def interpolate(self, before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
        from scnn.tasks.objects.matching import between

        return between(before, after, fractions)

    def score(self, found: Sequence[tuple[Labelled, Tensor]]) -> Scores:
        from scnn.tasks.objects.metrics import scores

        return scores(found, self.classes, self.threshold)

    def choose_threshold(self, found: Sequence[tuple[Labelled, Tensor]]) -> float:
        from scnn.tasks.objects.metrics import evaluated, judged

        return best_threshold(*judged(evaluated(found, self.classes, only_half=True)))

    def _shown(self, detection: Tensor) -> Tensor:
        return detection[(detection[:, CONFIDENCE] >= self.threshold) & (detection[:, ID] > 0)]

    def records(self, frame: int, time: float, detection: Tensor, size: tuple[int, int]) -> Sequence[Any]:
        return [
            Object(
                frame,
                time,
                *in_pixels(row, size),
                row[CONFIDENCE].item(),
                1,
                int(row[ID]),
                self.classes[int(row[CLASS])],
            )
            for row in self._shown(detection)
        ]

    def draw(self, pixels: np.ndarray, detections: Sequence[Tensor], target: Tensor | None = None) -> np.ndarray:
        from scnn.tasks.box.drawing import LABELLED, with_boxes

        size = (pixels.shape[1], pixels.shape[0])
        boxes = [(in_pixels(row, size), LABELLED, "") for row in ([] if target is None else self.visible(target))]
        for own in self.records(0, 0, detections[-1], size):
            red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(own.id * 0.618 % 1, 0.85, 1))
            boxes.append((own[2:6], (red, green, blue), f"{own.label} {own.id}"))
        return with_boxes(pixels, boxes)

    def prediction_files(self) -> dict[str, Opener]:
        from scnn.tasks.objects.files import coco_results, mot_rows

        return {"mot.txt": mot_rows, "coco.json": partial(coco_results, classes=self.classes)}

    def evaluation_files(self, found: Sequence[tuple[Labelled, Tensor]]) -> dict[str, Any]:
        from scnn.tasks.objects.coco import documents

        return dict(zip(("coco_labels.json", "coco.json"), documents(found, self.classes), strict=True))
