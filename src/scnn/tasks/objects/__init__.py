"""Any number of objects of several classes in each frame."""

from scnn.tasks.objects.head import CentreHead
from scnn.tasks.objects.task import ObjectsTask

__all__ = ["CentreHead", "ObjectsTask"]
