"""The files that prediction writes, each a frame at a time."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any
from xml.sax.saxutils import escape

from scnn.inference.clock import Clock
from scnn.inference.encoding_thread import behind
from scnn.inference.sources import Prepared
from scnn.spreadsheets import csv_text
from scnn.tasks.base import Presenter, Writer, confidence_text
from scnn.tasks.detections import Detections
from scnn.video.canvas import Canvas
from scnn.video.encoding import video_writer
from scnn.video.frames import Frame

NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
PIXEL_COLUMNS = ("x", "y", "w", "h")


def _cell(column: str, value: Any) -> str:
    if column == "confidence":
        return confidence_text(value)
    if isinstance(value, float):
        return f"{value:.2f}" if column in PIXEL_COLUMNS else f"{value:.6f}"
    return str(value)


@contextmanager
def boxes_csv(path: Path, columns: Sequence[str]) -> Iterator[Writer]:
    """Write the task's records as rows, each of which reaches the file at once."""
    with path.open("w", encoding="utf-8", newline="", buffering=1) as file:
        file.write(csv_text([columns]))

        def write(_: Prepared, __: Detections, records: Sequence[Any]) -> None:
            file.write(csv_text(map(_cell, columns, record) for record in records))

        yield write


@contextmanager
def annotated_video(
    path: Path,
    presenter: Presenter,
    threshold: float,
    is_recording: bool,
    second_reading: Iterator[Frame] | None,
    clock: Clock,
) -> Iterator[Writer]:
    """Draw the detections on the pictures that their frames bring, or else on a second reading of the source."""
    recent = deque[Detections](maxlen=presenter.trail + 1)
    with video_writer(path, is_recording) as encode, behind(encode, clock) as write_frame:

        def write(frame: Prepared, detections: Detections, _: Sequence[Any]) -> None:
            kept = frame.picture if second_reading is None else next(second_reading).as_yuv()
            assert kept is not None
            picture = kept[:]  # which reads it, if it has waited on disk
            recent.append(detections)
            presenter.draw(Canvas.of_yuv(picture, frame.size), list(recent), threshold)
            write_frame(picture, frame.time)

        yield write


def _edges(axis: str, start: float, length: float, frame_length: int) -> str:
    first = min(max(round(start), 0), frame_length - 1)
    last = min(max(round(start + length) - 1, first), frame_length - 1)
    return f"<{axis}min>{first}</{axis}min><{axis}max>{last}</{axis}max>"


@contextmanager
def dac_xml(path: Path, images: Sequence[Path]) -> Iterator[Writer]:
    """Write the DAC contest's result file. Its edges are pixels inside the box, and its `length` is the height."""
    start = perf_counter()
    with TemporaryFile("w+", encoding="utf-8") as file:  # the runtime stands before the images

        def write(frame: Prepared, _: Detections, records: Sequence[Any]) -> None:
            (box,), (width, height) = records, frame.size
            name = NOT_IN_XML.sub("\ufffd", images[box.frame].name) if images else f"{box.frame}.jpg"
            edges = _edges("x", box.x, box.w, width) + _edges("y", box.y, box.h, height)
            file.write(
                f"  <image><filename>{escape(name)}</filename>"
                f"<size><width>{width}</width><length>{height}</length></size>"
                f"<object><bndbox>{edges}</bndbox></object></image>\n"
            )

        try:
            yield write
        finally:
            file.seek(0)
            with path.open("w", encoding="utf-8") as whole:
                whole.write('<?xml version="1.0" encoding="utf-8"?>\n<results>\n')
                whole.write(f"  <runtime>{perf_counter() - start:.3f}</runtime>\n  <energy>0</energy>\n")
                whole.writelines(chain(file, ["</results>\n"]))
