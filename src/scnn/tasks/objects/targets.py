"""The layout of this task's targets: K rows for each frame, padded with NaN."""

from torch import Tensor

CLASS = 4  # after the box's four columns; -1 is a class that the detector does not know
IGNORED = 5


def is_scored(targets: Tensor) -> Tensor:
    """Tell for each row [..., K] whether it is an object that counts, and neither padding nor an ignored region."""
    return targets[..., IGNORED] == 0
