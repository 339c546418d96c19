"""Heads: conv-relu-conv-relu-conv from a frame's feature map to its box and confidence."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from typing_extensions import override

from scnn.errors import UserError, require_range
from scnn.tasks.base import Head
from scnn.tasks.geometry import HIT_IOU, closest_shape, cluster_anchors, iou
from scnn.tasks.grid import cell_places, cells_around, choice_loss, peaks

Kernel = tuple[int, int]
MOST_WEIGHTS = 2**28


class Match(NamedTuple):
    """The K candidates of each of F frames that answer for its target."""

    boxes: Tensor  # [F, K, 4]
    shares: Tensor  # [F, K], summing to 1
    confidence_loss: Tensor  # [F]


class BoxHead(Head):
    """What the box task asks of a head. `raw` is whatever its `forward` returns."""

    @abstractmethod
    def detect(self, raw: Tensor) -> Tensor:
        """Return each frame's box and the chance that it is right, as [F, 5]."""

    @abstractmethod
    def match(self, raw: Tensor, targets: Tensor, present: Tensor) -> Match:
        """Choose the candidates that answer for targets [F, 4], which mean nothing where `present` is false."""

    def candidates(self, raw: Tensor, count: int) -> Tensor:
        """Return distinct boxes with their chances [F, count, 5], best first. A head may know only one."""
        return self.detect(raw)[:, None]

    def distance(self, boxes: Tensor, targets: Tensor) -> Tensor:
        """Return the coordinate error, summed over the last axis."""
        return (boxes - targets).square().sum(-1)


class AnchorHead(BoxHead):
    """Three convolutions that give a candidate box for each cell and anchor."""

    anchors: Tensor  # [A, 2]

    def __init__(self, channels: int, hidden: int, kernels: list[Kernel], padding: int, anchors: int) -> None:
        super().__init__()
        weights = hidden * (channels * math.prod(kernels[0]) + hidden * math.prod(kernels[1]))
        if weights > MOST_WEIGHTS:
            raise UserError(
                f"the head would have {weights:,} weights, over the limit of {MOST_WEIGHTS:,}; lower size.*"
            )
        self.first = nn.Conv2d(channels, hidden, kernels[0], padding=padding)
        self.second = nn.Conv2d(hidden, hidden, kernels[1])
        self.last = nn.Conv2d(hidden, anchors * 5, kernels[2])
        self.judge = nn.Conv2d(hidden, anchors, kernels[2])  # the IoU head: whether a candidate's box is right
        self.rivalry = nn.Parameter(torch.ones(()))  # how much that depends on the other candidates
        self.register_buffer("anchors", torch.full((anchors, 2), 0.1))

    @override
    def prepare(self, targets: Tensor) -> None:
        self.anchors.copy_(cluster_anchors(targets[:, 2:], len(self.anchors)))

    def forward(self, hidden: Tensor) -> Tensor:
        """Return [F, H, W, A, 6]: a box, its logit among the candidates, and the IoU head's logit."""
        hidden = self.second(hidden.relu()).relu()
        # A bfloat16 coordinate is too coarse for a target of a few pixels.
        with torch.autocast(hidden.device.type, enabled=False):
            hidden = hidden.to(self.last.weight.dtype)
            raw, iou_logits = self.last(hidden), self.judge(hidden)
        return torch.cat([raw.permute(0, 2, 3, 1).unflatten(3, (-1, 5)), iou_logits.permute(0, 2, 3, 1)[..., None]], -1)

    def _chosen(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the leading candidate's box, and the logit that it is right if there is a target."""
        logits, boxes = raw[..., 4].detach().flatten(1), self.decode(raw).detach()
        best = logits.argmax(1, keepdim=True)
        box = pick(boxes, best)
        agreeing = (logits.softmax(1) * iou(boxes, box)).sum(1).clamp(1e-3, 1 - 1e-3)
        iou_logit = raw[..., 5].flatten(1).gather(1, best)[:, 0]
        return box[:, 0], iou_logit + self.rivalry * (agreeing / (1 - agreeing)).log()

    @override
    def detect(self, raw: Tensor) -> Tensor:
        box, logit = self._chosen(raw)
        return torch.cat([box, (self.presence(raw[..., 4].flatten(1)) * logit.sigmoid())[:, None]], 1)

    @override
    def match(self, raw: Tensor, targets: Tensor, present: Tensor) -> Match:
        match, (box, logit) = self.assign(raw, targets, present), self._chosen(raw)
        right = (10 * (iou(box, targets) - HIT_IOU)).sigmoid()  # soft, so that a near miss teaches more than a no
        iou_loss = F.binary_cross_entropy_with_logits(logit, right.to(logit.dtype), reduction="none")
        return match._replace(confidence_loss=match.confidence_loss + present * iou_loss)

    @abstractmethod
    def assign(self, raw: Tensor, targets: Tensor, present: Tensor) -> Match:
        """Do as `match` does, without the IoU head's loss."""

    @abstractmethod
    def decode(self, raw: Tensor) -> Tensor:
        """Return every candidate's box, as [F, H * W * A, 4]."""

    @abstractmethod
    def presence(self, logits: Tensor) -> Tensor:
        """Turn the candidates' logits [F, K] into the chance [F] that there is a target."""


def pick(boxes: Tensor, index: Tensor) -> Tensor:
    """Take the boxes [F, K, 4] that an index [F, K] names among each frame's candidates."""
    return boxes.gather(1, index[..., None].expand(-1, -1, 4))


class SingleCellHead(AnchorHead):
    """The paper's head (Eq. 22): unpadded convolutions shrink the map to one cell."""

    def __init__(self, shape: torch.Size, hidden: int = 256, anchors: int = 5, softplus_beta: float = 1.0) -> None:
        require_range("head.anchors", anchors, 1, 4096)
        require_range("head.softplus_beta", softplus_beta, 1e-12)
        channels, height, width = shape
        kernels: list[Kernel] = [((height + 4 - step) // 3, (width + 4 - step) // 3) for step in range(3)]
        super().__init__(channels, hidden, kernels, 0, anchors)
        self.softplus_beta = softplus_beta
        with torch.no_grad():  # start at the anchors' own sizes
            assert self.last.bias is not None
            self.last.bias.view(anchors, 5)[:, 2:4] = torch.tensor(softplus_beta).expm1().log() / softplus_beta

    @override
    def decode(self, raw: Tensor) -> Tensor:
        sizes = self.anchors * F.softplus(raw[..., 2:4], self.softplus_beta)
        return torch.cat([raw[..., :2].sigmoid(), sizes], -1).flatten(1, 3)

    @override
    def presence(self, logits: Tensor) -> Tensor:
        return logits.amax(1).sigmoid()

    @override
    def assign(self, raw: Tensor, targets: Tensor, present: Tensor) -> Match:
        anchor = closest_shape(targets[:, 2:], self.anchors)[:, None]
        logits = raw[..., 4].flatten(1)
        wanted = torch.zeros_like(logits).scatter_(1, anchor, present[:, None].to(logits.dtype))
        confidence_loss = (logits.sigmoid() - wanted).square().sum(1)
        return Match(pick(self.decode(raw), anchor), torch.ones_like(logits[:, :1]), confidence_loss)


class GridHead(AnchorHead):
    """A box in every cell. The cells compete in one softmax, with a fixed logit of 0 for "no target"."""

    takes_crops = True

    def __init__(self, shape: torch.Size, hidden: int = 256) -> None:
        super().__init__(shape[0], hidden, [(3, 3), (1, 1), (1, 1)], 1, anchors=1)
        self.cells = shape[1:]

    @override
    def decode(self, raw: Tensor) -> Tensor:
        height, width = raw.shape[1:3]
        sizes = self.anchors * raw[..., 2:4].clamp(-6, 6).exp()
        if (height, width) != self.cells:  # the anchors are fractions of a whole frame
            sizes = torch.stack([sizes[..., 0] * (self.cells[1] / width), sizes[..., 1] * (self.cells[0] / height)], -1)
        return torch.cat([cell_places(raw[:, :, :, 0]), sizes[:, :, :, 0]], -1).flatten(1, 2)

    @override
    def candidates(self, raw: Tensor, count: int) -> Tensor:
        return peaks(raw[..., 0, 4], self.decode(raw).unflatten(1, raw.shape[1:3]), count)

    @override
    def presence(self, logits: Tensor) -> Tensor:
        return logits.logsumexp(1).sigmoid()

    @override
    def assign(self, raw: Tensor, targets: Tensor, present: Tensor) -> Match:
        cells, shares = cells_around(targets, *raw.shape[1:3])
        return Match(pick(self.decode(raw), cells), shares, choice_loss(raw[..., 4].flatten(1), cells, shares, present))

    def distance(self, boxes: Tensor, targets: Tensor) -> Tensor:
        """Measure it relative to the target's size, as IoU is. The logarithm keeps far misses from ruling."""
        sizes = targets[..., 2:].detach().clamp_min(1e-3)
        return ((boxes - targets).abs() / torch.cat([sizes, sizes], -1)).log1p().sum(-1)
