"""DETR's agreement and speed under scnn.accelerate, beside frame skipping, on a video's first 200 frames.

usage: python measure.py VIDEO WIDTH HEIGHT [MOT_LABELS]

With labels, it also gives the AP50 for people.
"""

import sys
import time
from collections import Counter
from functools import partial
from itertools import islice

import detr
import numpy as np
import torch
from torchmetrics.detection import MeanAveragePrecision
from torchvision.ops import box_convert

import scnn
from scnn.agreement.boxes import BoxAgreement
from scnn.agreement.outputs import as_detections
from scnn.comparison.samples import in_memory
from scnn.inference.sources import frames_of
from scnn.schemes.skipping import skipping

FRAMES, CONFIDENCE, PERSON = 200, 0.7, 1
agreement = BoxAgreement(CONFIDENCE)


@torch.no_grad()
def run(model, backbone, frames, batch):
    """Return each frame's detections, and the seconds of the whole model and of its backbone."""
    marks, detections = [], []

    def stop_clock(_, __, maps):
        maps[-1].data_ptr()  # accelerate writes a map out when it is first read, and DETR reads the last
        marks.append(time.perf_counter())

    with (
        backbone.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter())),
        backbone.register_forward_hook(stop_clock),
    ):
        start = time.perf_counter()
        for some in frames.split(batch):
            detections += as_detections(detr.postprocess(model(some)), len(some))
    return detections, time.perf_counter() - start, sum(marks)


def skipped(clip, detections, every):
    """Keep every k-th frame's detections, and interpolate between them as scnn does."""
    at_time = {frame.time: found for frame, found in zip(clip, detections, strict=True)}

    def detect(keys):
        return agreement.tracker.link(((key, at_time[key.time]) for key in keys), CONFIDENCE)

    interpolate = partial(agreement.tracker.interpolate, threshold=CONFIDENCE)
    return [found for _, found in skipping(clip, detect, interpolate, every)]


def people_ap50(detections, labels, size):
    metric = MeanAveragePrecision(iou_thresholds=[0.5])
    for number, found in enumerate(detections, 1):
        people = found[(found.classes == PERSON) & (found.confidence > 0)]
        boxes = box_convert(people.boxes, "cxcywh", "xyxy") * torch.tensor(size).repeat(2)
        truth = box_convert(labels[labels[:, 0] == number, 2:6], "xywh", "xyxy")
        metric.update(
            [{"boxes": boxes, "scores": people.confidence, "labels": people.classes}],
            [{"boxes": truth, "labels": torch.full([len(truth)], PERSON)}],
        )
    return 100 * metric.compute()["map_50"].item()


def main(video, width, height, labels=None):
    clip = [in_memory(frame, (int(height), int(width))) for frame in islice(frames_of(video, 30), FRAMES)]
    frames = detr.preprocess(torch.stack([frame.pixels for frame in clip]).permute(0, 3, 1, 2).contiguous())
    model = detr.build().eval()
    fast = scnn.accelerate(model, frames)
    backbone, fast_backbone = (network.get_submodule(fast.part) for network in (model, fast.model))
    batch = min((1, 4, 16), key=lambda batch: run(model, backbone, frames[:16], batch)[1])
    reference, seconds, backbone_seconds = run(model, backbone, frames, batch)
    sparse, fast_seconds, fast_backbone_seconds = run(fast, fast_backbone, frames, 16)
    print(f"As it is: {len(clip) / seconds:.2f} frames/s, at its best batch of {batch}")
    print(f"Speed-up: backbone {backbone_seconds / fast_backbone_seconds:.2f}, model {seconds / fast_seconds:.2f}")

    rows = {"As it is": reference, "Accelerated": sparse}
    rows |= {f"Every {every}": skipped(clip, reference, every) for every in (2, 3, 4, 8)}
    for name, detections in rows.items():
        tally = sum(map(agreement.tally, detections, reference), Counter())
        print(f"{name}: agreement {agreement.score(tally):.1f}")
        if labels:
            truth = torch.from_numpy(np.loadtxt(labels, delimiter=",", dtype=np.float32))
            print(f"{name}: AP50 {people_ap50(detections, truth, next(frames_of(video, 30)).size):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
