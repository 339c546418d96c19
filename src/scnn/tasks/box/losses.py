"""The four terms of Eq. 23."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from scnn.tasks.box.geometry import fit_trajectory, iou
from scnn.tasks.box.heads import BoxHead


@dataclass(frozen=True)
class Matched:
    """What a loss term sees of F = B * n frames. Unrelated frames have n = 1."""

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
        """Errors [F, K] by their shares, or errors [F], averaged over the frames that have a target."""
        each = errors if errors.dim() == 1 else (errors * self.shares).sum(1)
        return (each * self.present).sum() / self.present.sum().clamp_min(1)


def coordinate_loss(matched: Matched) -> Tensor:
    return matched.mean(matched.head.distance(matched.boxes, matched.targets))


def fitting_loss(matched: Matched, degree: int) -> Tensor:
    snippets = matched.times.shape
    if snippets[1] <= degree + 1:
        return matched.boxes.new_zeros(())
    track = (matched.boxes * matched.shares[..., None]).sum(1).unflatten(0, snippets)
    fitted = fit_trajectory(track, matched.times, degree, matched.present.view(snippets))
    return matched.mean(matched.head.distance(track, fitted).flatten())


def confidence_loss(matched: Matched) -> Tensor:
    return (matched.confidence_loss * matched.labelled).sum() / matched.labelled.sum().clamp_min(1)


def overlap_loss(matched: Matched, alpha: float) -> Tensor:
    return matched.mean(-F.logsigmoid(alpha * iou(matched.boxes, matched.targets)))
