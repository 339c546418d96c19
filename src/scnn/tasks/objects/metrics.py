"""The task's scores."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from scnn.tasks.base import Labelled, Scores
from scnn.tasks.objects.coco import Evaluation, documents
from scnn.tasks.objects.columns import CONFIDENCE, IGNORED
from scnn.tasks.presence import percentage, presence

Found = Sequence[tuple[Labelled, Tensor]]
HALF = slice(0, 1)


def _counts(found: Found) -> Tensor:
    """The objects that count in each labelled frame."""
    return torch.cat([(labels.targets[labels.labelled, :, IGNORED] == 0).sum(1) for labels, _ in found])


def evaluated(found: Found, classes: Sequence[str], only_half: bool) -> Evaluation:
    return Evaluation(*documents(found, classes), only_half)


def judged(evaluation: Evaluation) -> tuple[Tensor, Tensor, Tensor]:
    """As `presence` takes them: the detections, then each object that none found, at a confidence of 0."""
    confidence, right, objects = evaluation.judged()
    missed = objects - int(right.sum())
    hits = torch.from_numpy(right)
    pad = torch.nn.functional.pad
    return pad(torch.from_numpy(confidence), (0, missed)), pad(hits, (0, missed)), pad(hits, (0, missed), value=True)


def scores(found: Found, classes: Sequence[str], threshold: float) -> Scores:
    whole = evaluated(found, classes, only_half=False)
    half, strict = whole.by_class(HALF), whole.by_class(slice(None))
    confidence, right, present = judged(whole)
    empty, threshold = _counts(found) == 0, max(threshold, 1e-9)
    shown = torch.cat([(own[labels.labelled, :, CONFIDENCE] >= threshold).any(1) for labels, own in found])
    alarms = {"false_alarms": percentage(int((shown & empty).sum()), int(empty.sum()))}
    clips: Scores = {}
    for name in dict.fromkeys(labels.clip for labels, _ in found):
        own = [item for item in found if item[0].clip == name]
        if (counts := _counts(own)).any():
            share = fmean(evaluated(own, classes, only_half=True).by_class(HALF).values()) / 100
            clips[name] = {"frames": len(counts), "hits": share * len(counts), "frame_rate": own[0][0].frame_rate}
            clips[name]["video"] = own[0][0].video
    return {
        "metric": "COCO's AP50",
        "clip_metric": "each clip's AP50, averaged by their frames",
        "map": fmean(half.values()),
        "ap": fmean(strict.values()),
        "hit_rate": 100 * int(right.sum()) / int(present.sum()),
        "frames": len(empty),
        "categories": {classes[at]: value for at, value in half.items()},
        "ap_by_class": {classes[at]: value for at, value in strict.items()},
        "clips": clips,
        "presence": presence(confidence, right, present, threshold) | alarms | {"absent_frames": int(empty.sum())},
    }
