"""Any other tensors agree by their relative error."""

import math
from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor
from typing_extensions import override

from scnn.agreement.base import Agreement, Tally
from scnn.tasks import Detections, Tracker


class _Interpolating(Tracker):
    @override
    def interpolate(self, before: Detections, after: Detections, fractions: Tensor, threshold: float) -> Detections:
        return replace(before, values=torch.lerp(before.values, after.values, fractions[:, None].float()))


class ValueAgreement(Agreement):
    """The error is the norm of the difference over all frames, divided by the norm of the reference."""

    name = "100 minus the outputs' relative error in percent"
    tracker = _Interpolating()

    @override
    def tally(self, found: Detections, reference: Detections) -> Tally:
        difference = found.values - reference.values
        return Counter(error=difference.square().sum().item(), reference=reference.values.square().sum().item())

    @override
    def score(self, tally: Tally) -> float | None:
        return 100 * (1 - math.sqrt(tally["error"] / tally["reference"])) if tally["reference"] else None
