"""The point task. A target is a box's four numbers, of which the size may be 0."""

from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from scnn.errors import UserError, require_range
from scnn.tasks import Criterion, Decoder, Detections, Task, Term
from scnn.tasks.geometry import has_target
from scnn.tasks.point.evaluator import PointEvaluator
from scnn.tasks.point.head import Matched, PointHead
from scnn.tasks.point.presenter import PointPresenter
from scnn.tasks.point.tracker import PointTracker

CANDIDATES = 5


def _coordinate_loss(matched: Matched) -> Tensor:
    return (matched.errors * matched.present).sum() / matched.present.sum().clamp_min(1)


def _confidence_loss(matched: Matched) -> Tensor:
    return (matched.confidence_loss * matched.labelled).sum() / matched.labelled.sum().clamp_min(1)


class PointCriterion(Criterion):
    """A cross-entropy over the cells, and the error in cells."""

    @override
    def terms(self, coord: float = 1.0, conf: float = 1.0) -> dict[str, Term]:
        return {"coord": Term(coord, _coordinate_loss), "conf": Term(conf, _confidence_loss)}

    @override
    def match(self, head: PointHead, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Matched:
        points = targets.flatten(0, 1)[:, :2].nan_to_num(0.5)
        return head.match(raw, points, has_target(targets).flatten(), labelled.flatten())


class PointDecoder(Decoder):
    """Its rows are x, y and a chance: several for each frame if a tracker will choose among them, or else one."""

    def __init__(self, is_linked: bool) -> None:
        self.is_linked = is_linked

    @override
    def decode(self, head: PointHead, raw: Tensor) -> Tensor:
        return head.candidates(raw, CANDIDATES) if self.is_linked else head.candidates(raw, 1)[:, 0]

    @override
    def unpack(self, rows: Tensor) -> Detections:
        return Detections(confidence=rows[..., 2], boxes=F.pad(rows[..., :2], (0, 2)))


class PointTask(Task):
    """A hit lies within `tolerance` of the frame's width. The linking waits for `lag` frames; None turns it off."""

    head = PointHead
    label_kinds = ("point", "box")

    def __init__(self, tolerance: float = 1 / 128, lag: int | None = 8) -> None:
        require_range("task.tolerance", tolerance, 1e-6, 1)
        if lag is not None and not (isinstance(lag, int) and 0 <= lag <= 1000):
            raise UserError(f"task.lag must be null or a whole number from 0 to 1000, not {lag!r}")
        self.criterion = PointCriterion()
        self.decoder = PointDecoder(is_linked=lag is not None)
        self.tracker = PointTracker(lag)
        self.evaluator = PointEvaluator(tolerance)
        self.presenter = PointPresenter()
