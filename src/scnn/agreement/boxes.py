"""Boxes and points agree by F1."""

from collections import Counter

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from typing_extensions import override

from scnn.agreement.base import Agreement, Tally
from scnn.tasks import Detections
from scnn.tasks.geometry import HIT_IOU, iou
from scnn.tasks.objects.tracker import ObjectsTracker

POINT_SIDE = 0.03  # of the frame. Two points then match if they lie within about 1% of it


class BoxAgreement(Agreement):
    """Boxes count if their confidence reaches the threshold. Two match if they overlap by half and have one class."""

    tracker = ObjectsTracker()

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.name = f"the F1 of the boxes with a confidence of at least {threshold:.2g}"

    @override
    def tally(self, found: Detections, reference: Detections) -> Tally:
        (boxes, classes), (reference_boxes, reference_classes) = self._visible(found), self._visible(reference)
        is_match = (iou(boxes[:, None], reference_boxes) >= HIT_IOU) & (classes[:, None] == reference_classes)
        pairs = linear_sum_assignment(is_match.numpy(), maximize=True)
        return Counter(matches=int(is_match[pairs].sum()), boxes=len(boxes) + len(reference_boxes))

    def _visible(self, detections: Detections) -> tuple[Tensor, Tensor]:
        """Return the boxes [K, 4] that count, and their classes [K]."""
        is_visible = detections.confidence.reshape(-1) >= max(self.threshold, 1e-9)
        boxes = detections.boxes.reshape(-1, 4)[is_visible]
        boxes[(boxes[:, 2:] == 0).all(1), 2:] = POINT_SIDE
        classes = torch.zeros_like(is_visible) if detections.classes is None else detections.classes.reshape(-1)
        return boxes, classes[is_visible]

    @override
    def score(self, tally: Tally) -> float | None:
        return 100 * 2 * tally["matches"] / tally["boxes"] if tally["boxes"] else None
