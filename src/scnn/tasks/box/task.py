"""The box task. A target is centre x, centre y, width and height, or NaN."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from scnn.errors import require_range
from scnn.tasks import Decoder, Detections, Presenter, Task, Tracker
from scnn.tasks.box.criterion import BoxCriterion
from scnn.tasks.box.evaluator import BoxEvaluator
from scnn.tasks.box.heads import BoxHead
from scnn.tasks.colours import DETECTION_COLOUR, TARGET_COLOUR
from scnn.tasks.geometry import in_pixels

if TYPE_CHECKING:
    from scnn.video.canvas import Canvas


class Detection(NamedTuple):
    """One frame's box: its top-left corner and size, in pixels of the frame once it is turned upright."""

    frame: int
    time: float
    x: float
    y: float
    w: float
    h: float
    confidence: float
    visible: int  # 1 if the confidence reaches the threshold


class BoxDecoder(Decoder):
    """Its rows are a box and its confidence."""

    @override
    def decode(self, head: BoxHead, raw: Tensor) -> Tensor:
        return head.detect(raw)

    @override
    def candidates(self, head: BoxHead, raw: Tensor, count: int) -> Tensor:
        return head.candidates(raw, count)

    @override
    def unpack(self, rows: Tensor) -> Detections:
        return Detections(confidence=rows[..., 4], boxes=rows[..., :4])


def interpolate_one_target(before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
    """Move F boxes linearly. Where the target is lost at one end, it is visible nowhere between."""
    fractions = fractions.to(before.boxes.dtype)
    is_lost = (before.confidence >= threshold) != (after.confidence >= threshold)
    blended = torch.lerp(before.confidence, after.confidence, fractions)
    confidence = torch.where(is_lost, torch.minimum(before.confidence, after.confidence), blended)
    return Detections(confidence, torch.lerp(before.boxes, after.boxes, fractions[:, None]))


class BoxTracker(Tracker):
    """Interpolates boxes, but not towards the stray guess of a frame that has lost the target."""

    @override
    def interpolate(self, before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
        between = interpolate_one_target(before, after, fractions, threshold)
        is_lost = (before.confidence >= threshold) != (after.confidence >= threshold)
        surer = before.where(before.confidence >= after.confidence, after).boxes
        strays = ((before.boxes - after.boxes)[:, :2].abs() > surer[:, 2:]).any(1)
        return Detections(between.confidence, surer.where((is_lost & strays)[:, None], between.boxes))


class BoxPresenter(Presenter):
    """Gives one row for every frame, and draws the box where it is visible."""

    record = Detection
    one_box_per_frame = True

    @override
    def records(
        self, frame: int, time: float, detections: Detections, size: tuple[int, int], threshold: float
    ) -> Sequence[Detection]:
        visible = int(detections.confidence >= threshold)
        return [Detection(frame, time, *in_pixels(detections.boxes, size), detections.confidence.item(), visible)]

    @override
    def draw(
        self, canvas: "Canvas", recent: Sequence[Detections], threshold: float, target: Tensor | None = None
    ) -> None:
        size, last = canvas.size, recent[-1]
        boxes = [] if target is None else [(in_pixels(target, size), TARGET_COLOUR, "")]
        if last.confidence >= threshold:
            boxes.append((in_pixels(last.boxes, size), DETECTION_COLOUR, f"{last.confidence:.2f}"))
        canvas.boxes(boxes)


class BoxTask(Task):
    """One target in each frame. `degree` is that of the polynomial behind the fitting loss and `map_fitted`."""

    head = BoxHead

    def __init__(self, degree: int = 2) -> None:
        require_range("loss.degree", degree, 0, 8)
        self.criterion = BoxCriterion(degree)
        self.decoder = BoxDecoder()
        self.tracker = BoxTracker()
        self.evaluator = BoxEvaluator(degree)
        self.presenter = BoxPresenter()
