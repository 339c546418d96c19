"""Which cells answer for which object, and the two terms of the loss."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from scnn.tasks.box.geometry import iou
from scnn.tasks.objects.columns import CLASS, IGNORED

SPREAD = 0.1  # the deviation of an object's heat, as a share of its size
LEAST_SPREAD = 0.4  # in cells
ANSWERS = 0.1  # the heat from which a cell learns its object's box


@dataclass(frozen=True)
class Matched:
    """What a loss term sees of F frames with C cells each."""

    boxes: Tensor  # [F, C, 4]
    logits: Tensor  # [F, C, classes]
    targets: Tensor  # [F, C, 4]: the box of each cell's object
    shares: Tensor  # [F, C], summing to 1 for each object
    heat: Tensor  # [F, C, classes]: 1 at a centre, and less around it
    counts: Tensor  # [F, C]: false in ignored regions and unlabelled frames


def match(raw: Tensor, targets: Tensor, labelled: Tensor) -> Matched:
    """`targets` is [F, K, 6]."""
    height, width = raw.shape[1:3]
    real = ~targets[..., 0].isnan()
    order = real.byte().argsort(dim=1, descending=True, stable=True)[:, : max(1, int(real.sum(1).max()))]
    targets, real = targets.nan_to_num(0).take_along_dim(order[..., None], 1), real.gather(1, order)
    counted, ignored = real & (targets[..., IGNORED] == 0), real & (targets[..., IGNORED] == 1)
    heats, covers = [], []
    for axis, cells in enumerate((width, height)):
        centre, size = targets[..., axis, None] * cells, targets[..., 2 + axis, None] * cells
        places = torch.arange(cells, device=raw.device)
        heats.append(
            (
                -0.5 * ((places - centre.floor().clamp(0, cells - 1)) / (SPREAD * size).clamp_min(LEAST_SPREAD)) ** 2
            ).exp()
        )
        covers.append(((places + 0.5 - centre).abs() <= size / 2).to(raw.dtype))
    each = (heats[1][..., None] * heats[0][..., None, :]).flatten(2) * counted[..., None]  # [F, K, C]
    nearest, owner = each.max(1)
    classes = targets[..., CLASS].long().clamp_min(0)[..., None].expand_as(each)
    heat = each.new_zeros(len(raw), raw.shape[-1] - 4, height * width).scatter_reduce_(1, classes, each, "amax")
    shares = nearest * (nearest > ANSWERS)
    shares = shares / torch.zeros_like(each[..., 0]).scatter_add_(1, owner, shares).gather(1, owner).clamp_min(1e-6)
    covered = ((covers[1] * ignored[..., None]).mT @ covers[0]).flatten(1) > 0
    wanted = targets[..., :4].take_along_dim(owner[..., None], 1)
    counts = labelled[:, None] & (~covered | (nearest > ANSWERS))
    return Matched(raw[..., :4].flatten(1, 2), raw[..., 4:].flatten(1, 2), wanted, shares, heat.mT, counts)


def centre_loss(matched: Matched) -> Tensor:
    """A focal loss that forgives cells by their nearness to a centre."""
    logits, centres = matched.logits, matched.heat == 1
    chance = logits.sigmoid()
    missed = (1 - chance) ** 2 * F.softplus(-logits)
    invented = (1 - matched.heat) ** 4 * chance**2 * F.softplus(logits)
    return (torch.where(centres, missed, invented) * matched.counts[..., None]).sum() / centres.sum().clamp_min(1)


def box_loss(matched: Matched) -> Tensor:
    """The error relative to the object's size, and the overlap that is missing."""
    answering = matched.shares > 0
    boxes, targets, shares = matched.boxes[answering], matched.targets[answering], matched.shares[answering]
    distance = ((boxes - targets).abs() / targets[:, 2:].clamp_min(1e-3).repeat(1, 2)).log1p().sum(1)
    return ((distance + 1 - iou(boxes, targets)) * shares).sum() / shares.sum().clamp_min(1)
