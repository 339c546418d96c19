"""Labels and detections as COCO writes them, and COCO's AP by its reference, pycocotools."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scnn.tasks import Detections, Prediction
from scnn.tasks.objects.targets import CLASS, IGNORED
from scnn.tasks.presence import Outcomes

Document = dict[str, Any]
COCO_LIMIT = 100  # on the detections of a class that count in an image


def _in_pixels(boxes: Tensor, size: tuple[int, int]) -> list[list[float]]:
    scaled = boxes[:, :4].double().numpy() * np.tile(size, 2)
    return np.c_[scaled[:, :2] - scaled[:, 2:] / 2, scaled[:, 2:]].round(2).tolist()


def results_of(detections: Detections, image: int, size: tuple[int, int]) -> list[Document]:
    """Write one frame's detections as COCO's results, whose categories count from 1."""
    kept = detections[detections.confidence > 0]
    columns = (kept.classes.tolist(), _in_pixels(kept.boxes, size), kept.confidence.tolist())
    return [
        {"image_id": image, "category_id": kind + 1, "bbox": box, "score": score}
        for kind, box, score in zip(*columns, strict=True)
    ]


def documents(predictions: Sequence[Prediction], classes: Sequence[str]) -> tuple[Document, list[Document]]:
    """Write the labelled frames as a COCO dataset, and the detections as results on it."""
    images: list[Document] = []
    annotations: list[Document] = []
    results = []
    for labels, detections in predictions:
        width, height = labels.size
        for frame in labels.labelled.nonzero()[:, 0].tolist():
            image, time = len(images) + 1, labels.times[frame].item()
            images.append({"id": image, "width": width, "height": height, "clip": labels.clip, "time": time})
            rows = labels.targets[frame][~labels.targets[frame, :, 0].isnan()]
            for row, box in zip(rows.tolist(), _in_pixels(rows, labels.size), strict=True):
                region = {"image_id": image, "bbox": box, "area": box[2] * box[3], "iscrowd": int(row[IGNORED])}
                # An ignored row of no known class is a crowd of each.
                for kind in [int(row[CLASS])] if row[CLASS] >= 0 else range(len(classes)):
                    annotations.append({"id": len(annotations) + 1, "category_id": kind + 1} | region)
            results += results_of(detections[frame], image, labels.size)
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


class Evaluation:
    """One run of pycocotools, at all of its IoU thresholds or at 0.5 alone.

    Where a frame has more objects of a class than COCO's limit, twice as many detections count.
    """

    def __init__(self, predictions: Sequence[Prediction], classes: Sequence[str], only_ap50: bool) -> None:
        from pycocotools.coco import COCO  # which `import scnn` must not need
        from pycocotools.cocoeval import COCOeval

        dataset, results = documents(predictions, classes)
        counts = Counter((row["image_id"], row["category_id"]) for row in dataset["annotations"] if not row["iscrowd"])
        crowd = max(counts.values(), default=0)
        for number, row in enumerate(results, 1):  # as loadRes would, which refuses an empty list
            row |= {"id": number, "area": row["bbox"][2] * row["bbox"][3]}
        with redirect_stdout(io.StringIO()):
            truth, detected = COCO(), COCO()
            truth.dataset, detected.dataset = dataset, dataset | {"annotations": results}
            truth.createIndex()
            detected.createIndex()
            self.coco = COCOeval(truth, detected, "bbox")
            settings = self.coco.params
            settings.maxDets = [COCO_LIMIT if crowd <= COCO_LIMIT else 2 * crowd]
            settings.areaRng = settings.areaRng[:1]
            settings.iouThrs = settings.iouThrs[:1] if only_ap50 else settings.iouThrs
            self.coco.evaluate()
            self.coco.accumulate()
        self.classes = classes

    def ap_by_class(self, only_ap50: bool) -> dict[str, float]:
        """Return the AP in percent of each class that has objects."""
        precision = self.coco.eval["precision"][: 1 if only_ap50 else None, ..., 0, 0]
        return {name: 100 * float(ap) for name, ap in zip(self.classes, precision.mean((0, 1)), strict=True) if ap >= 0}

    def outcomes(self) -> Outcomes:
        """List the detections that count at an IoU of 0.5, and then each missed object with a confidence of 0."""
        confidence, right, objects = [], [], 0
        for image in filter(None, self.coco.evalImgs):
            counts = ~image["dtIgnore"][0].astype(bool)
            confidence += np.array(image["dtScores"])[counts].tolist()
            right += (image["dtMatches"][0][counts] > 0).tolist()
            objects += int((image["gtIgnore"] == 0).sum())
        missed = objects - sum(right)
        return Outcomes(
            confidence=torch.tensor(confidence + [0.0] * missed, dtype=torch.float64),
            right=torch.tensor(right + [False] * missed),
            present=torch.tensor(right + [True] * missed),
        )
