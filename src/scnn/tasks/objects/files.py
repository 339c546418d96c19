"""A prediction in the formats that MOT's and COCO's own tools read. Both count frames from 1."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from torch import Tensor

from scnn.tasks.base import Writer
from scnn.tasks.objects.coco import results_of


@contextmanager
def mot_rows(path: Path) -> Iterator[Writer]:
    """The visible objects."""
    with path.open("w", encoding="utf-8") as file:

        def write(_: Any, __: Tensor, records: Sequence[Any]) -> None:
            for own in records:
                box = ",".join(f"{value:.2f}" for value in (own.x, own.y, own.w, own.h))
                file.write(f"{own.frame + 1},{own.id},{box},{own.confidence:.4f},-1,-1,-1\n")

        yield write


@contextmanager
def coco_results(path: Path, classes: Sequence[str]) -> Iterator[Writer]:
    """The faint detections too, which AP needs."""
    images, rows = count(1), count()
    with path.open("w", encoding="utf-8") as file:

        def write(frame: Any, detection: Tensor, _: Sequence[Any]) -> None:
            for own in results_of(detection, next(images), frame.size):
                file.write(",\n" * bool(next(rows)) + json.dumps(own | {"label": classes[own["category_id"] - 1]}))

        file.write("[")
        try:
            yield write
        finally:
            file.write("]\n")
