"""The box task. A target is centre x, centre y, width and height, or NaN; a detection adds its confidence."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from scnn.errors import require_range
from scnn.tasks.base import Labelled, Scores, Task, Term
from scnn.tasks.box import losses
from scnn.tasks.box.geometry import HIT_IOU, has_target, in_pixels, iou
from scnn.tasks.box.heads import BoxHead
from scnn.tasks.box.metrics import accuracy
from scnn.tasks.presence import best_threshold, presence


class Detection(NamedTuple):
    """One frame's box: its top-left corner and size, in pixels of the frame as a player shows it."""

    frame: int
    time: float
    x: float
    y: float
    w: float
    h: float
    confidence: float
    visible: int  # 1 if the confidence reaches the threshold


def _judged(found: Sequence[tuple[Labelled, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """For every labelled frame: the confidence, whether the box is right, and whether there is a target."""
    targets, detections = torch.cat([labels.targets for labels, _ in found]), torch.cat([own for _, own in found])
    known = torch.cat([labels.labelled for labels, _ in found])
    targets, detections = targets[known], detections[known]
    return detections[:, 4].nan_to_num(0), iou(detections, targets) > HIT_IOU, has_target(targets)


class BoxTask(Task):
    """`degree` is that of the polynomial behind the fitting loss and `map_fitted`."""

    head = BoxHead
    objective = "mean_iou"
    headline = ("map", "hit_rate", "mean_iou")

    def __init__(self, degree: int = 2) -> None:
        require_range("loss.degree", degree, 0, 8)
        self.degree = degree

    def loss_terms(
        self, coord: float = 1.0, fit: float = 0.0, conf: float = 1.0, iou: float = 1.0, alpha: float = 5.0
    ) -> dict[str, Term]:
        require_range("loss.alpha", alpha, 1e-12)
        return {
            "coord": Term(coord, losses.coordinate_loss),
            "fit": Term(fit, partial(losses.fitting_loss, degree=self.degree)),
            "conf": Term(conf, losses.confidence_loss),
            "iou": Term(iou, partial(losses.overlap_loss, alpha=alpha)),
        }

    def match(self, head: BoxHead, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor) -> losses.Matched:
        present, wanted = has_target(targets).flatten(), targets.flatten(0, 1).nan_to_num(0.5)
        return losses.Matched(
            head, raw, *head.match(raw, wanted, present), wanted[:, None], present, times, labelled.flatten()
        )

    def decode(self, head: BoxHead, raw: Tensor) -> Tensor:
        return head.detect(raw)

    def candidates(self, head: BoxHead, raw: Tensor, count: int) -> Tensor:
        return head.candidates(raw, count)

    def interpolate(self, before: Tensor, after: Tensor, fractions: Tensor) -> Tensor:
        """Where the target is lost at one end, it is visible nowhere between, and its box heads for no stray guess."""
        before, after = before[..., None, :], after[..., None, :]
        between = torch.lerp(before, after, fractions[:, None].to(before.dtype))
        lost = (before[..., 4:] >= self.threshold) != (after[..., 4:] >= self.threshold)
        surer = torch.where(before[..., 4:] >= after[..., 4:], before, after)
        strays = ((before - after)[..., :2].abs() > surer[..., 2:4]).any(-1, keepdim=True)
        boxes = torch.where(lost & strays, surer, between)[..., :4]
        return torch.cat([boxes, torch.where(lost, torch.minimum(before, after), between)[..., 4:]], -1)

    def score(self, found: Sequence[tuple[Labelled, Tensor]]) -> Scores:
        return accuracy(found, self.degree) | {"presence": presence(*_judged(found), self.threshold)}

    def choose_threshold(self, found: Sequence[tuple[Labelled, Tensor]]) -> float:
        return best_threshold(*_judged(found))

    def _shows(self, detection: Tensor) -> int:
        return int(detection[4] >= self.threshold)

    def records(self, frame: int, time: float, detection: Tensor, size: tuple[int, int]) -> Sequence[Any]:
        return [Detection(frame, time, *in_pixels(detection, size), detection[4].item(), self._shows(detection))]

    def draw(self, pixels: np.ndarray, detections: Sequence[Tensor], target: Tensor | None = None) -> np.ndarray:
        from scnn.tasks.box.drawing import FOUND, LABELLED, with_boxes  # Pillow, which `import scnn` must not need

        size, detection = (pixels.shape[1], pixels.shape[0]), detections[-1]
        boxes = [] if target is None else [(in_pixels(target, size), LABELLED, "")]
        boxes += [(in_pixels(detection, size), FOUND, f"{detection[4]:.2f}")] * self._shows(detection)
        return with_boxes(pixels, boxes)

    def blind_guesses(self, training: Sequence[Labelled], scored: Sequence[Labelled]) -> dict[str, Scores]:
        """The mean training box, and each clip's last one (the mean, if its video was held out)."""
        known = [(labels, boxes) for labels in training if len(boxes := labels.targets[has_target(labels.targets)])]
        if not known:
            return {}
        mean = torch.cat([boxes for _, boxes in known]).mean(0)
        of_clip = {labels.clip: boxes[-1] for labels, boxes in known}
        of_video = {labels.video: boxes[-1] for labels, boxes in known}
        last = [of_clip.get(labels.clip, of_video.get(labels.video, mean)) for labels in scored]
        guesses = {}
        for name, guess in (("mean_box", [mean] * len(scored)), ("last_box", last)):
            found = [(labels, box.expand_as(labels.targets)) for labels, box in zip(scored, guess, strict=True)]
            scores = accuracy(found, self.degree)
            guesses[name] = {key: scores[key] for key in BoxTask.headline}
        return guesses
