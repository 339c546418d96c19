"""Labels as a task sees them: first as they were read, and then as its own targets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

LABEL_KINDS = ("box", "point", "objects", "class")


class Annotations(NamedTuple):
    """A clip's labels, with a row for each object or class, in the order of their frames."""

    frames: int  # the clip's length
    frame: np.ndarray  # [rows]: each row's frame, from 0
    boxes: np.ndarray  # [rows, 4]: centre and size in fractions of the frame. A point has no size, and a class is NaN
    names: np.ndarray  # [rows]: the text of each row's `label`
    ignored: np.ndarray  # [rows]: true for a row that counts neither for nor against

    def single(self) -> Tensor:
        """Return the one target's box [frames, 4], with NaN on the frames that have none."""
        targets = np.full((self.frames, 4), np.nan, np.float32)
        targets[self.frame[~self.ignored]] = self.boxes[~self.ignored]
        return torch.from_numpy(targets)


@dataclass(frozen=True, eq=False)
class ClipLabels:
    """The targets of n adjacent frames of one clip."""

    clip: str
    category: str
    video: str
    frame_rate: float
    times: Tensor  # [n], in seconds
    targets: Tensor  # [n, ...], as the task's `targets` gave them
    labelled: Tensor  # [n]; the other frames must count in no score
    size: tuple[int, int] = (1, 1)  # the footage's width and height
