"""A prediction in the formats that MOT's and COCO's own tools read. Both count frames from 1."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from torch import Tensor

from scnn.tasks.base import Writer, confidence_text
from scnn.tasks.objects.coco import results_of


@contextmanager
def mot_rows(path: Path) -> Iterator[Writer]:
    """The visible objects."""
    with path.open("w", encoding="utf-8", buffering=1) as file:

        def write(_: Any, __: Tensor, records: Sequence[Any]) -> None:
            for own in records:
                box = ",".join(f"{value:.2f}" for value in (own.x, own.y, own.w, own.h))
                file.write(f"{own.frame + 1},{own.id},{box},{confidence_text(own.confidence)},-1,-1,-1\n")

        yield write


@contextmanager
def coco_results(path: Path, classes: Sequence[str]) -> Iterator[Writer]:
    """The faint detections too, which AP needs. The list is closed after each frame, in case it is the last."""
    images, rows = count(1), count()
    with path.open("w", encoding="utf-8") as file:

        def extend(text: str) -> None:
            file.write(text)
            end = file.tell()
            file.write("]\n")
            file.seek(end)

        def write(frame: Any, detection: Tensor, _: Sequence[Any]) -> None:
            text = ""
            for result in results_of(detection, next(images), frame.size):
                separator = ",\n" if next(rows) else ""
                text += separator + json.dumps(result | {"label": classes[result["category_id"] - 1]})
            extend(text)

        extend("[")
        yield write
