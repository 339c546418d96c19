"""Tracked objects as CSV rows, as boxes in a video, and as MOT and COCO files, whose frames count from 1."""

import colorsys
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor
from typing_extensions import override

from scnn.tasks.base import Opener, Presenter, Writer, confidence_text
from scnn.tasks.colours import TARGET_COLOUR
from scnn.tasks.detections import Detections
from scnn.tasks.geometry import in_pixels
from scnn.tasks.objects.coco import results_of
from scnn.tasks.objects.targets import is_scored

if TYPE_CHECKING:
    from scnn.video.canvas import Canvas

HUE_STEP = 0.618  # the golden ratio, which keeps the colours of neighbouring ids apart


class Object(NamedTuple):
    """One object in one frame: its box's top-left corner and size, in pixels of the frame once it is turned upright."""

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


class ObjectsPresenter(Presenter):
    """Gives a row for each visible object, and draws each id in a colour of its own."""

    record = Object

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    @override
    def records(
        self, frame: int, time: float, detections: Detections, size: tuple[int, int], threshold: float
    ) -> Sequence[Any]:
        rows = []
        for shown in detections[(detections.confidence >= threshold) & (detections.ids > 0)]:  # 0 is no id yet
            box, label = in_pixels(shown.boxes, size), self.classes[shown.classes]
            rows.append(Object(frame, time, *box, shown.confidence.item(), visible=1, id=int(shown.ids), label=label))
        return rows

    @override
    def draw(
        self, canvas: "Canvas", recent: Sequence[Detections], threshold: float, target: Tensor | None = None
    ) -> None:
        size = canvas.size
        ground_truth: Any = [] if target is None else target[is_scored(target)]
        boxes = [(in_pixels(row, size), TARGET_COLOUR, "") for row in ground_truth]
        for row in self.records(0, 0, recent[-1], size, threshold):
            red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(row.id * HUE_STEP % 1, 0.85, 1))
            boxes.append(((row.x, row.y, row.w, row.h), (red, green, blue), f"{row.label} {row.id}"))
        canvas.boxes(boxes)

    @override
    def files(self) -> dict[str, Opener]:
        return {"mot.txt": _mot_rows, "coco.json": self._coco_results}

    @contextmanager
    def _coco_results(self, path: Path) -> Iterator[Writer]:
        """Write COCO's list of results, with the detections below the threshold too, which AP needs.

        The closing bracket is written again after each frame, so that an interrupted run leaves valid JSON.
        """
        images, rows = count(1), count()
        with path.open("w", encoding="utf-8") as file:

            def extend(text: str) -> None:
                file.write(text)
                end = file.tell()
                file.write("]\n")
                file.seek(end)

            def write(frame: Any, detections: Detections, _: Sequence[Any]) -> None:
                text = ""
                for result in results_of(detections, next(images), frame.size):
                    separator = ",\n" if next(rows) else ""
                    text += separator + json.dumps(result | {"label": self.classes[result["category_id"] - 1]})
                extend(text)

            extend("[")
            yield write


@contextmanager
def _mot_rows(path: Path) -> Iterator[Writer]:
    with path.open("w", encoding="utf-8", buffering=1) as file:

        def write(_: Any, __: Detections, records: Sequence[Any]) -> None:
            for row in records:
                box = f"{row.x:.2f},{row.y:.2f},{row.w:.2f},{row.h:.2f}"
                file.write(f"{row.frame + 1},{row.id},{box},{confidence_text(row.confidence)},-1,-1,-1\n")

        yield write
