"""The four terms of Eq. 23."""

from torch import Tensor
from torch.nn import functional as F

from scnn.detection.boxes import fit_trajectory, has_target, iou
from scnn.detection.heads import Head


def loss_terms(head: Head, raw: Tensor, targets: Tensor, times: Tensor, alpha: float, degree: int) -> dict[str, Tensor]:
    """Unweighted terms for the head's output on B * N frames, with targets [B, N, 4] at times [B, N].

    Frames without a target count for confidence only. Unrelated frames come as N = 1 and have no fitting loss.
    """
    snippets = targets.shape[:2]
    present = has_target(targets).flatten()
    wanted = targets.flatten(0, 1).nan_to_num(0.5)
    boxes, shares, confidence_loss = head.match(raw, wanted, present)

    def over_targets(values: Tensor) -> Tensor:
        return (values * present).sum() / present.sum().clamp_min(1)

    fit = raw.new_zeros(())
    if snippets[1] > degree + 1:
        track = (boxes * shares[..., None]).sum(1).unflatten(0, snippets)
        fitted = fit_trajectory(track, times, degree, present.view(snippets))
        fit = over_targets(head.distance(track, fitted).flatten())
    return {
        "coord": over_targets((head.distance(boxes, wanted[:, None]) * shares).sum(1)),
        "fit": fit,
        "conf": confidence_loss.mean(),
        "iou": over_targets((-F.logsigmoid(alpha * iou(boxes, wanted[:, None])) * shares).sum(1)),
    }
