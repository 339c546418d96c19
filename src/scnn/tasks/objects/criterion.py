"""Which cells answer for which object, and the two terms of the loss."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from scnn.tasks import Criterion, Term
from scnn.tasks.geometry import iou
from scnn.tasks.objects.targets import CLASS, IGNORED, is_scored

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


class ObjectsCriterion(Criterion):
    """A focal loss on the heatmap of centres, and a loss on the boxes of the cells near them."""

    @override
    def terms(self, centre: float = 1.0, box: float = 2.0) -> dict[str, Term]:
        return {"centre": Term(centre, centre_loss), "box": Term(box, box_loss)}

    @override
    def match(self, head: Any, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> Matched:
        frames, height, width, channels = raw.shape
        targets = targets.flatten(0, 1)
        if targets.is_cpu:  # a GPU would have to wait for their count
            targets = _without_spare_rows(targets)
        is_counted, is_ignored = is_scored(targets), targets[..., IGNORED] == 1
        targets = targets.nan_to_num(0)
        heat_x, covers_x = _along_axis(targets[..., 0], targets[..., 2], width)
        heat_y, covers_y = _along_axis(targets[..., 1], targets[..., 3], height)

        object_heat = (heat_y[..., None] * heat_x[..., None, :]).flatten(2) * is_counted[..., None]  # [F, K, C]
        classes = targets[..., CLASS].long().clamp_min(0)[..., None].expand_as(object_heat)
        heat = object_heat.new_zeros(frames, channels - 4, height * width)
        heat.scatter_reduce_(1, classes, object_heat, "amax")

        cell_heat, cell_object = object_heat.max(1)
        answers = cell_heat > ANSWERS
        totals = torch.zeros_like(object_heat[..., 0]).scatter_add_(1, cell_object, cell_heat * answers)
        shares = cell_heat * answers / totals.gather(1, cell_object).clamp_min(1e-6)

        in_ignored_region = ((covers_y * is_ignored[..., None]).mT @ covers_x).flatten(1) > 0
        return Matched(
            boxes=raw[..., :4].flatten(1, 2),
            logits=raw[..., 4:].flatten(1, 2),
            targets=targets[..., :4].take_along_dim(cell_object[..., None], 1),
            shares=shares,
            heat=heat.mT,
            counts=labelled.view(-1, 1) & (~in_ignored_region | answers),
        )


def _without_spare_rows(targets: Tensor) -> Tensor:
    """Drop the padding that no frame of this batch needs: the largest crowd of a dataset may be far larger."""
    is_real = ~targets[..., 0].isnan()
    order = is_real.byte().argsort(dim=1, descending=True, stable=True)
    return targets.take_along_dim(order[:, : max(1, int(is_real.sum(1).max())), None], 1)


def _along_axis(centres: Tensor, sizes: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Return each object's heat [F, K, cells] along one axis, and a 1 for each cell that its box covers."""
    centres, sizes = centres[..., None] * cells, sizes[..., None] * cells
    places = torch.arange(cells, device=centres.device)
    distances = (places - centres.floor().clamp(0, cells - 1)) / (SPREAD * sizes).clamp_min(LEAST_SPREAD)
    covers = (places + 0.5 - centres).abs() <= sizes / 2
    return (-0.5 * distances**2).exp(), covers.to(centres.dtype)


def centre_loss(matched: Matched) -> Tensor:
    """Return a focal loss that forgives cells by their nearness to a centre."""
    logits, centres = matched.logits, matched.heat == 1
    chance = logits.sigmoid()
    missed = (1 - chance) ** 2 * F.softplus(-logits)
    invented = (1 - matched.heat) ** 4 * chance**2 * F.softplus(logits)
    return (torch.where(centres, missed, invented) * matched.counts[..., None]).sum() / centres.sum().clamp_min(1)


def box_loss(matched: Matched) -> Tensor:
    """Return the error relative to the object's size, and the overlap that is missing."""
    boxes, targets, shares = (values.flatten(0, 1) for values in (matched.boxes, matched.targets, matched.shares))
    if shares.is_cpu:  # most cells have no share, but a GPU would have to wait for the count of the others
        boxes, targets, shares = (values[shares > 0] for values in (boxes, targets, shares))
    distance = ((boxes - targets).abs() / targets[:, 2:].clamp_min(1e-3).repeat(1, 2)).log1p().sum(1)
    return ((distance + 1 - iou(boxes, targets)) * shares).sum() / shares.sum().clamp_min(1)
