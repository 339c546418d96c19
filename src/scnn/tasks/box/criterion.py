"""The four terms of Eq. 23."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from scnn.errors import require_range
from scnn.tasks.base import Criterion, Term
from scnn.tasks.box.heads import BoxHead
from scnn.tasks.geometry import fit_trajectory, has_target, iou


@dataclass(frozen=True)
class Matched:
    """What a loss term sees of F = B * n frames. Shuffled frames have n = 1."""

    head: BoxHead
    raw: Tensor
    boxes: Tensor  # [F, K, 4]: the candidates that answer for each frame's target
    shares: Tensor  # [F, K], summing to 1
    confidence_loss: Tensor  # [F]
    targets: Tensor  # [F, 1, 4]; they mean nothing where there is no target
    present: Tensor  # [F]
    times: Tensor  # [B, n]
    labelled: Tensor  # [F]; the other frames must count in no term

    def mean(self, errors: Tensor) -> Tensor:
        """Average errors [F], or errors [F, K] weighted by their shares, over the frames that have a target."""
        each = errors if errors.dim() == 1 else (errors * self.shares).sum(1)
        return (each * self.present).sum() / self.present.sum().clamp_min(1)


def coordinate_loss(matched: Matched) -> Tensor:
    """Return the mean distance between the boxes and their targets, as the head measures it."""
    return matched.mean(matched.head.distance(matched.boxes, matched.targets))


def fitting_loss(matched: Matched, degree: int) -> Tensor:
    """Return the mean distance between a snippet's boxes and the polynomial through them."""
    snippets_by_frames = matched.times.shape
    if snippets_by_frames[1] <= degree + 1:
        return matched.boxes.new_zeros(())
    track = (matched.boxes * matched.shares[..., None]).sum(1).unflatten(0, snippets_by_frames)
    fitted = fit_trajectory(track, matched.times, degree, matched.present.view(snippets_by_frames))
    return matched.mean(matched.head.distance(track, fitted).flatten())


def confidence_loss(matched: Matched) -> Tensor:
    """Return the head's confidence loss, averaged over the labelled frames."""
    return (matched.confidence_loss * matched.labelled).sum() / matched.labelled.sum().clamp_min(1)


def overlap_loss(matched: Matched, alpha: float) -> Tensor:
    """Return the mean of -log sigmoid(alpha IoU)."""
    return matched.mean(-F.logsigmoid(alpha * iou(matched.boxes, matched.targets)))


class BoxCriterion(Criterion):
    """The paper's loss. `degree` is that of the polynomial in its fitting term."""

    temporal_terms = ("fit",)

    def __init__(self, degree: int) -> None:
        self.degree = degree

    @override
    def terms(
        self, coord: float = 1.0, fit: float = 0.0, conf: float = 1.0, iou: float = 1.0, alpha: float = 5.0
    ) -> dict[str, Term]:
        require_range("loss.alpha", alpha, 1e-12)
        return {
            "coord": Term(coord, coordinate_loss),
            "fit": Term(fit, partial(fitting_loss, degree=self.degree)),
            "conf": Term(conf, confidence_loss),
            "iou": Term(iou, partial(overlap_loss, alpha=alpha)),
        }

    @override
    def match(self, head: BoxHead, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Matched:
        present = has_target(targets).flatten()
        boxes = targets.flatten(0, 1).nan_to_num(0.5)
        return Matched(head, raw, *head.match(raw, boxes, present), boxes[:, None], present, times, labelled.flatten())
