"""The paper's mAP and mean IoU, with each frame counted once however often it is seen."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from scnn.detection.boxes import has_target, iou

HIT_IOU = 0.5
SUCCESS_THRESHOLDS = [step / 20 for step in range(21)]


@dataclass(frozen=True)
class ClipLabel:
    name: str
    category: str
    video: str
    frame_rate: float


def _percent(values: Tensor) -> float:
    return 100 * values.double().mean().item()


class Accuracy(Metric):
    """States are keyed by clip and frame, because distributed samplers repeat samples to fill their last round."""

    full_state_update = False
    keys: list[Tensor]
    overlaps: list[Tensor]

    def __init__(self, clips: list[ClipLabel], across_processes: bool = True) -> None:
        super().__init__(sync_on_compute=across_processes)
        self.clips = clips
        self.add_state("keys", default=[], dist_reduce_fx="cat")
        self.add_state("overlaps", default=[], dist_reduce_fx="cat")

    def update(self, clip: int, first_frame: int, boxes: Tensor, fitted: Tensor, targets: Tensor) -> None:
        present = has_target(targets)
        frames = first_frame + present.nonzero()[:, 0]
        overlaps = torch.stack([iou(boxes, targets), iou(fitted, targets)], 1)[present].nan_to_num(0)
        self.keys.append(((clip << 32) + frames).to(self.device))
        self.overlaps.append(overlaps.to(self.device))

    def compute(self) -> dict[str, Any]:
        keys, place = dim_zero_cat(self.keys).cpu().unique(return_inverse=True)
        overlaps = torch.zeros(len(keys), 2).index_copy_(0, place, dim_zero_cat(self.overlaps).cpu().float())
        hits, clip_of = overlaps > HIT_IOU, keys >> 32
        by_category: dict[str, list[Tensor]] = {}
        clips = {}
        for index in clip_of.unique().tolist():
            clip, own = self.clips[index], hits[clip_of == index]
            by_category.setdefault(clip.category, []).append(own)
            clips[clip.name] = {"frames": len(own), "hits": int(own[:, 0].sum()), "frame_rate": clip.frame_rate}
        joined = {name: torch.cat(parts) for name, parts in sorted(by_category.items())}
        categories = {name: _percent(own[:, 0]) for name, own in joined.items()}
        return {
            "map": fmean(categories.values()),
            "map_fitted": fmean(_percent(own[:, 1]) for own in joined.values()),
            "hit_rate": _percent(hits[:, 0]),
            "mean_iou": _percent(overlaps[:, 0]),
            "frames": len(keys),
            "categories": categories,
            "clips": clips,
            "success": [_percent(overlaps[:, 0] > threshold) for threshold in SUCCESS_THRESHOLDS],
        }
