"""A head that reads the box's centre off a heat map, as the map's centre of mass."""

import torch
from torch import nn

from scnn.tasks.box import BoxHead, Match


class SoftArgmaxHead(BoxHead):
    def __init__(self, shape, hidden):
        super().__init__()
        # A convolution of this name is run before `forward`, and only once for a snippet.
        self.first = nn.Conv2d(shape[0], hidden, 3, padding=1)
        self.last = nn.Conv2d(hidden, 4, 1)  # heat, width, height and confidence
        rows, columns = ((torch.arange(count) + 0.5) / count for count in shape[1:])
        self.register_buffer("centres", torch.cartesian_prod(rows, columns).flip(1))

    def forward(self, hidden):
        cells = self.last(hidden.relu()).flatten(2).float()
        weights = cells[:, :1].softmax(2)
        pooled = (cells[:, 1:] * weights).sum(2)
        return torch.cat([weights[:, 0] @ self.centres, (pooled[:, :2] - 1).sigmoid(), pooled[:, 2:]], 1)

    def detect(self, raw):
        return torch.cat([raw[:, :4], raw[:, 4:].sigmoid()], 1)

    def match(self, raw, targets, present):
        doubt = nn.functional.binary_cross_entropy_with_logits(raw[:, 4], present.to(raw.dtype), reduction="none")
        return Match(boxes=raw[:, None, :4], shares=torch.ones_like(raw[:, :1]), confidence_loss=doubt)
