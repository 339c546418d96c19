"""One target in each frame, as a box."""

from scnn.tasks.box.criterion import Matched
from scnn.tasks.box.heads import BoxHead, GridHead, Match, SingleCellHead
from scnn.tasks.box.task import BoxTask

__all__ = ["BoxHead", "BoxTask", "GridHead", "Match", "Matched", "SingleCellHead"]
