"""Each segment's detections and loss, from all processes."""

from dataclasses import fields

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from typing_extensions import override

from scnn.tasks import Detections


class SegmentResult:
    """What one validation step found. It is no dataclass, whose tensors torchmetrics would squeeze."""

    def __init__(self, segment: int, detections: Detections, loss: float) -> None:
        self.segment, self.detections, self.loss = segment, detections, loss


class SegmentResults(Metric):
    """Collects results by their segment's number, because distributed samplers repeat some in their last round."""

    full_state_update = False
    summaries: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.filled: list[str] = []  # the fields that the task's detections have
        for name in ("summaries", *(field.name for field in fields(Detections))):
            self.add_state(name, default=[], dist_reduce_fx="cat")

    @override
    def update(self, segment: int, detections: Detections, loss: float) -> None:
        self.summaries.append(torch.tensor([[segment, len(detections), loss]], dtype=torch.float64, device=self.device))
        self.filled = list(detections.tensors())
        for name, tensor in detections.tensors().items():
            getattr(self, name).append(tensor.to(self.device))

    @override
    def compute(self) -> list[SegmentResult]:
        joined = Detections(**{name: dim_zero_cat(getattr(self, name)).cpu() for name in self.filled})
        results, start = {}, 0
        for segment, length, loss in dim_zero_cat(self.summaries).tolist():
            results[segment] = SegmentResult(int(segment), joined[start : start + int(length)], loss)
            start += int(length)
        return [results[segment] for segment in sorted(results)]
