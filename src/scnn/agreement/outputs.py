"""A user's model's outputs as detections, and the measure that suits some detections."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from scnn.agreement.base import Agreement
from scnn.agreement.boxes import BoxAgreement
from scnn.agreement.labels import LabelAgreement
from scnn.agreement.values import ValueAgreement
from scnn.errors import UserError
from scnn.tasks import Detections

MOST_BOXES = 300  # of a frame; the likeliest are kept


def agreement_for(detections: Detections, threshold: float) -> Agreement:
    """Choose the measure by the fields that are filled."""
    if detections.boxes is not None:
        return BoxAgreement(threshold)
    if detections.classes is not None:
        return LabelAgreement()
    if detections.values is not None:
        return ValueAgreement()
    raise UserError("the detections have no boxes, classes or values to compare")


def as_detections(outputs: Any, frame_count: int) -> Detections:
    """Read the outputs for so many frames, and return them on the CPU.

    Boxes come as a dict for each frame, as torchvision's detectors give them, or as one dict for all. A lone tensor of
    whole numbers is labels. Anything else must hold floating-point tensors that have an entry for each frame.
    """
    if isinstance(outputs, Mapping) and "boxes" in outputs:
        fields = {name: outputs[name] for name in ("boxes", "scores", "labels") if name in outputs}
        outputs = [dict(zip(fields, of_frame, strict=True)) for of_frame in zip(*fields.values(), strict=True)]
    if isinstance(outputs, Sequence) and all(isinstance(item, Mapping) and "boxes" in item for item in outputs):
        if len(outputs) != frame_count:
            raise UserError(f"the outputs have boxes for {len(outputs)} frames, and the model got {frame_count}")
        return Detections.stack([_boxes_of(frame) for frame in outputs])
    leaves = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor)]
    has_frames = frame_count == 1 or all(leaf.shape[:1] == (frame_count,) for leaf in leaves)  # one may be squeezed
    flat = [leaf.cpu().reshape(frame_count, -1) for leaf in leaves if has_frames]
    if flat and all(tensor.is_floating_point() for tensor in flat):
        if not (values := torch.cat(flat, 1).float()).isfinite().all():
            raise UserError("the outputs hold NaN or infinite values, which have no relative error")
        return Detections(torch.ones(frame_count), values=values)
    if len(flat) == 1:
        return Detections(torch.ones(frame_count), classes=flat[0])
    found = ", ".join(f"{leaf.dtype} {list(leaf.shape)}" for leaf in leaves[:4]) or f"a {type(outputs).__name__}"
    raise UserError(
        f"cannot compare the outputs for {frame_count} frames: {found}. Give a postprocess function that returns a "
        "dict of boxes, scores and labels for each frame, one tensor of labels [n, ...], or floating-point tensors"
    )


def _boxes_of(frame: Mapping[str, Any]) -> Detections:
    """Read corners x1, y1, x2, y2 in any unit. Every frame gets `MOST_BOXES` rows, of which the spare ones are zero."""
    corners = torch.as_tensor(frame["boxes"]).float().cpu().reshape(-1, 4)
    scores = torch.as_tensor(frame.get("scores", torch.ones(len(corners)))).float().cpu()
    labels = torch.as_tensor(frame.get("labels", torch.zeros(len(corners)))).long().cpu()
    boxes = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
    likeliest = Detections(scores, boxes, labels)[scores.argsort(descending=True)[:MOST_BOXES]]
    return likeliest.map(lambda rows: F.pad(rows, (0, 0) * (rows.dim() - 1) + (0, MOST_BOXES - len(rows))))
