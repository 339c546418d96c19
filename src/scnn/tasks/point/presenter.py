"""A point as a row, and with its trail in the video."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from typing_extensions import override

from scnn.tasks import Detections
from scnn.tasks.box.task import BoxPresenter


class PointPresenter(BoxPresenter):
    """Its rows are those of boxes without a size."""

    trail = 8

    @override
    def draw(
        self, pixels: np.ndarray, recent: Sequence[Detections], threshold: float, target: Tensor | None = None
    ) -> np.ndarray:
        """Draw dots for the earlier points, and a ring for the last, which leaves the target itself visible."""
        from PIL import Image, ImageDraw  # which `import scnn` must not need

        from scnn.tasks.drawing import DETECTION_COLOUR, TARGET_COLOUR

        image = Image.fromarray(pixels)
        draw, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 640))

        def centre(box: Tensor) -> tuple[float, float]:
            return box[0].item() * image.width, box[1].item() * image.height

        *earlier, last = recent
        for age, point in enumerate(earlier, 1):
            if point.confidence >= threshold:
                draw.circle(centre(point.boxes), line * (0.5 + 1.5 * age / len(recent)), fill=DETECTION_COLOUR)
        if target is not None and not target[0].isnan():
            draw.circle(centre(target), 8 * line, outline=TARGET_COLOUR, width=line)
        if last.confidence >= threshold:
            draw.circle(centre(last.boxes), 6 * line, outline=DETECTION_COLOUR, width=line)
        return np.asarray(image)
