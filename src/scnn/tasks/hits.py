"""The share of a single target's frames in which it was found: in all, by category and by clip."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from scnn.tasks.base import Labelled, Scores


def percent(values: Tensor) -> float:
    return 100 * values.double().mean().item()


def hit_scores(judged: Sequence[tuple[Labelled, Tensor]]) -> Scores:
    """Each segment comes with a truth value for each of its frames that have a target."""
    by_category: dict[str, list[Tensor]] = {}
    clips: Scores = {}
    for labels, hits in judged:
        if len(hits):
            by_category.setdefault(labels.category, []).append(hits)
            about = {"frame_rate": labels.frame_rate, "category": labels.category, "video": labels.video}
            clip = clips.setdefault(labels.clip, {"frames": 0, "hits": 0} | about)
            clip["frames"] += len(hits)
            clip["hits"] += int(hits.sum())
    categories = {name: percent(torch.cat(parts)) for name, parts in sorted(by_category.items())}
    every = torch.cat([hits for _, hits in judged])
    return {
        "map": fmean(categories.values()),
        "hit_rate": percent(every),
        "frames": len(every),
        "categories": categories,
        "clips": clips,
    }
