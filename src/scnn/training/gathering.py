"""Each segment's detections and loss, from all processes."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Gathered(Metric):
    """Keyed by segment, because distributed samplers repeat some to fill their last round."""

    full_state_update = False
    summaries: list[Tensor]
    detections: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("summaries", default=[], dist_reduce_fx="cat")
        self.add_state("detections", default=[], dist_reduce_fx="cat")

    def update(self, segment: int, detections: Tensor, loss: float) -> None:
        self.summaries.append(torch.tensor([[segment, len(detections), loss]], dtype=torch.float64, device=self.device))
        self.detections.append(detections.to(self.device))

    def compute(self) -> list[tuple[int, Tensor, float]]:
        segments, lengths, losses = dim_zero_cat(self.summaries).T.tolist()
        pieces = dim_zero_cat(self.detections).cpu().split(list(map(int, lengths)))
        once = {row[0]: row for row in zip(map(int, segments), pieces, losses, strict=True)}
        return [once[segment] for segment in sorted(once)]
