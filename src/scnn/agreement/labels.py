"""Classes, of whole frames or of each pixel, agree by mean IoU."""

from collections import Counter
from statistics import fmean

from typing_extensions import override

from scnn.agreement.base import Agreement, Tally
from scnn.tasks import Detections


class LabelAgreement(Agreement):
    """The mean is over the classes that occur. A skipped frame gets the labels of the nearer detected one."""

    name = "the labels' mean IoU"

    @override
    def tally(self, found: Detections, reference: Detections) -> Tally:
        tally: Tally = Counter()
        shared = found.classes[found.classes == reference.classes]
        for kind, labels in (("shared", shared), ("both", found.classes), ("both", reference.classes)):
            classes, counts = (values.tolist() for values in labels.unique(return_counts=True))
            tally.update({(kind, label): count for label, count in zip(classes, counts, strict=True)})
        return tally

    @override
    def score(self, tally: Tally) -> float | None:
        classes = {label for _, label in tally}
        return 100 * fmean(
            tally["shared", label] / (tally["both", label] - tally["shared", label]) for label in classes
        )
