"""Labels and detections as COCO writes them, and COCO's AP by its reference, pycocotools."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from scnn.tasks.base import Labelled
from scnn.tasks.objects.columns import CLASS, CONFIDENCE, IGNORED

Document = dict[str, Any]
COCOS_MOST = 100  # detections of a class that it counts in an image


def _in_pixels(rows: Tensor, size: tuple[int, int]) -> list[list[float]]:
    boxes = rows[:, :4].double().numpy() * np.tile(size, 2)
    return np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]].round(2).tolist()


def results_of(detection: Tensor, image: int, size: tuple[int, int]) -> list[Document]:
    """Categories count from 1."""
    rows = detection[detection[:, CONFIDENCE] > 0]
    return [
        {"image_id": image, "category_id": int(row[CLASS]) + 1, "bbox": box, "score": row[CONFIDENCE]}
        for row, box in zip(rows.tolist(), _in_pixels(rows, size), strict=True)
    ]


def documents(found: Sequence[tuple[Labelled, Tensor]], classes: Sequence[str]) -> tuple[Document, list[Document]]:
    """The labelled frames as a dataset, and the results on it. An ignored row of no known class is a crowd of each."""
    images: list[Document] = []
    annotations: list[Document] = []
    results = []
    for labels, detections in found:
        for at in labels.labelled.nonzero()[:, 0].tolist():
            image, rows = len(images) + 1, labels.targets[at][~labels.targets[at, :, 0].isnan()]
            about = {"clip": labels.clip, "time": labels.times[at].item()}
            images.append({"id": image, "width": labels.size[0], "height": labels.size[1]} | about)
            for row, box in zip(rows.tolist(), _in_pixels(rows, labels.size), strict=True):
                for category in [int(row[CLASS])] if row[CLASS] >= 0 else range(len(classes)):
                    own = {"id": len(annotations) + 1, "image_id": image, "category_id": category + 1, "bbox": box}
                    annotations.append(own | {"area": box[2] * box[3], "iscrowd": int(row[IGNORED])})
            results += results_of(detections[at], image, labels.size)
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


class Evaluation:
    """Where a frame has more objects of a class than COCO's limit, twice as many detections count."""

    def __init__(self, dataset: Document, results: list[Document], only_half: bool = False) -> None:
        truth, found = COCO(), COCO()
        counts = Counter((own["image_id"], own["category_id"]) for own in dataset["annotations"] if not own["iscrowd"])
        most = max(counts.values(), default=0)
        with redirect_stdout(io.StringIO()):
            # loadRes refuses an empty list.
            own = [row | {"id": at, "area": row["bbox"][2] * row["bbox"][3]} for at, row in enumerate(results, 1)]
            truth.dataset, found.dataset = dataset, dataset | {"annotations": own}
            truth.createIndex()
            found.createIndex()
            self.done = COCOeval(truth, found, "bbox")
            settings = self.done.params
            settings.maxDets, settings.areaRng = [COCOS_MOST if most <= COCOS_MOST else 2 * most], settings.areaRng[:1]
            settings.iouThrs = settings.iouThrs[: 1 if only_half else None]
            self.done.evaluate()
            self.done.accumulate()

    def by_class(self, thresholds: slice) -> dict[int, float]:
        """AP over those of the IoU thresholds 0.5, 0.55, ..., 0.95, for each class that has objects."""
        precision = self.done.eval["precision"][thresholds, ..., 0, 0]
        return {at: 100 * float(own) for at, own in enumerate(precision.mean((0, 1))) if own >= 0}

    def judged(self) -> tuple[np.ndarray, np.ndarray, int]:
        """At IoU 0.5: the confidence of each detection that counts, whether it is right, and the count of objects."""
        images = [own for own in self.done.evalImgs if own is not None]
        confidence = np.concatenate([np.array(own["dtScores"])[~own["dtIgnore"][0].astype(bool)] for own in images])
        right = np.concatenate([own["dtMatches"][0][~own["dtIgnore"][0].astype(bool)] > 0 for own in images])
        return confidence, right, sum(int((own["gtIgnore"] == 0).sum()) for own in images)
