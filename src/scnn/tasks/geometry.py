"""Box arithmetic. Inside the detector a box is (centre x, centre y, width, height) in fractions of the frame."""

import torch
from torch import Tensor

HIT_IOU = 0.5


def in_pixels(box: Tensor, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """Top-left corner, width and height in a frame of this width and height."""
    (x, y, w, h), (width, height) = box[:4].tolist(), size
    return (x - w / 2) * width, (y - h / 2) * height, w * width, h * height


def has_target(boxes: Tensor) -> Tensor:
    """Tell which frames have a target. The others have a box of NaN."""
    return ~boxes[..., 0].isnan()


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of centre-size boxes that broadcast against each other.

    >>> iou(torch.tensor([1.0, 1, 2, 2]), torch.tensor([2.0, 1, 2, 2]))
    tensor(0.3333)
    """
    size_a, size_b = a[..., 2:4].clamp_min(0), b[..., 2:4].clamp_min(0)
    low = torch.maximum(a[..., :2] - size_a / 2, b[..., :2] - size_b / 2)
    high = torch.minimum(a[..., :2] + size_a / 2, b[..., :2] + size_b / 2)
    shared = _area((high - low).clamp_min(0))
    return shared / (_area(size_a) + _area(size_b) - shared).clamp_min(1e-12)


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def closest_shape(sizes: Tensor, anchors: Tensor) -> Tensor:
    """Return the anchor that each of the sizes [F, 2] overlaps most when both are centred."""
    shared = _area(torch.minimum(sizes[:, None], anchors))
    return (shared / (_area(sizes)[:, None] + _area(anchors) - shared)).argmax(1)


def cluster_anchors(sizes: Tensor, count: int) -> Tensor:
    """Cluster box sizes [F, 2] by k-means on their IoU. It starts from quantiles, so it needs no seed."""
    ordered = sizes[_area(sizes).argsort(stable=True)]
    anchors = ordered[((torch.arange(count) + 0.5) / count * len(sizes)).long()].clone()
    for _ in range(30):
        nearest = closest_shape(sizes, anchors)
        for index in nearest.unique():
            anchors[index] = sizes[nearest == index].mean(0)
    return anchors


def fit_trajectory(boxes: Tensor, times: Tensor, degree: int, use: Tensor | None = None) -> Tensor:
    """Fit a polynomial through boxes [B, N, 4] at times [B, N], or those marked in `use`, and return its boxes."""
    times = times.double() - times.double().mean(1, keepdim=True)
    times = times / times.abs().amax(1, keepdim=True).clamp_min(1e-9)
    powers = times[..., None] ** torch.arange(degree + 1, device=times.device)
    used = powers if use is None else powers * use[..., None]
    # The ridge settles snippets with fewer boxes than coefficients: the curve then passes through them.
    normal = used.mT @ used + 1e-10 * torch.eye(degree + 1, device=times.device)
    return (powers @ torch.linalg.solve_ex(normal, used.mT).result @ boxes.double()).to(boxes.dtype)
