"""Generalised IoU, which still has a gradient when the boxes do not touch."""

import torch

from scnn.tasks.box import Matched


def giou_loss(matched: Matched) -> torch.Tensor:
    both = torch.stack(torch.broadcast_tensors(matched.boxes, matched.targets))
    low, high = both[..., :2] - both[..., 2:] / 2, both[..., :2] + both[..., 2:] / 2
    shared = (high.amin(0) - low.amax(0)).clamp_min(0).prod(-1)
    union = both[..., 2:].prod(-1).sum(0) - shared
    hull = (high.amax(0) - low.amin(0)).prod(-1)
    return matched.mean(1 - shared / union + (hull - union) / hull)
