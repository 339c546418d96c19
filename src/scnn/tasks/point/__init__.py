"""One target in each frame, as a point."""

from scnn.tasks.point.head import PointHead
from scnn.tasks.point.task import PointTask

__all__ = ["PointHead", "PointTask"]
