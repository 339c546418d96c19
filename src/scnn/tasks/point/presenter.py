"""A point as a row, and with its trail in the video."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor
from typing_extensions import override

from scnn.tasks import Detections
from scnn.tasks.box.task import BoxPresenter
from scnn.tasks.colours import DETECTION_COLOUR, TARGET_COLOUR

if TYPE_CHECKING:
    from scnn.video.canvas import Canvas


class PointPresenter(BoxPresenter):
    """Its rows are those of boxes without a size."""

    trail = 8

    @override
    def draw(
        self, canvas: "Canvas", recent: Sequence[Detections], threshold: float, target: Tensor | None = None
    ) -> None:
        """Draw dots for the earlier points, and a ring for the last, which leaves the target itself visible."""
        (width, height), line = canvas.size, max(1, round(max(canvas.size) / 640))

        def centre(box: Tensor) -> tuple[float, float]:
            x, y = box[:2].tolist()
            return x * width, y * height

        *earlier, last = recent
        for age, point in enumerate(earlier, 1):
            if point.confidence >= threshold:
                canvas.circle(centre(point.boxes), line * (0.5 + 1.5 * age / len(recent)), DETECTION_COLOUR)
        if target is not None:
            canvas.circle(centre(target), 8 * line, TARGET_COLOUR, line)
        if last.confidence >= threshold:
            canvas.circle(centre(last.boxes), 6 * line, DETECTION_COLOUR, line)
