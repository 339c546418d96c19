"""The files that prediction writes, each a frame at a time."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any
from xml.sax.saxutils import escape

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from torch import Tensor

from scnn.data.footage import Frame
from scnn.inference.sources import Prepared
from scnn.spreadsheets import csv_text
from scnn.tasks.base import Task, Writer, confidence_text

TICK = Fraction(1, 90_000)
# A recording is written in fragments of a second, each with an index of its own, so that it plays however it ends.
RECORDING = {"movflags": "+empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
INDEX_FIRST = {"movflags": "+faststart"}
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers for them
NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@contextmanager
def boxes_csv(path: Path, fields: Sequence[str] = ()) -> Iterator[Writer]:
    with path.open("w", encoding="utf-8", newline="", buffering=1) as file:
        file.write(csv_text([fields] if fields else []))

        def write(_: Prepared, __: Tensor, records: Sequence[Any]) -> None:
            for record in records:
                if not file.tell():
                    file.write(csv_text([record._fields]))
                row = {
                    name: f"{value:.{6 if name == 'time' else 2}f}" if isinstance(value, float) else str(value)
                    for name, value in record._asdict().items()
                }
                file.write(csv_text([(row | {"confidence": confidence_text(record.confidence)}).values()]))

        yield write


@contextmanager
def annotated_video(path: Path, task: Task, again: Iterator[Frame] | None, live: bool) -> Iterator[Writer]:
    """H.264 as browsers need it: 4:2:0, even sides, tagged colours and the index first. Frames keep their true times.

    It draws on the frames of `again`, or else on those that come with the detections.
    """
    with av.open(str(path.absolute()), "w", format="mp4", options=RECORDING if live else INDEX_FIRST) as container:
        # Looking ahead would hold a dozen frames.
        stream: Any = container.add_stream(
            "libx264", options={"crf": "21", "preset": "veryfast", "tune": "zerolatency"}
        )
        stream.pix_fmt, stream.time_base, stream.codec_context.time_base = "yuv420p", TICK, TICK
        codec, converter = stream.codec_context, VideoReformatter()
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE
        last_tick, recent = -1, deque[Tensor](maxlen=task.trail + 1)

        def write(frame: Prepared, detection: Tensor, _: Sequence[Any]) -> None:
            nonlocal last_tick
            original = frame.original if again is None else next(again).pixels
            assert original is not None
            recent.append(detection)
            pixels = task.draw(original[:], recent)
            if frame.size[0] % 2 or frame.size[1] % 2:
                pixels = np.pad(pixels, ((0, frame.size[1] % 2), (0, frame.size[0] % 2), (0, 0)), "edge")
            if last_tick < 0:
                stream.height, stream.width = pixels.shape[:2]
            picture = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24")
            picture = converter.reformat(
                picture, stream.width, stream.height, "yuv420p", dst_colorspace=BT709, dst_color_range=LIMITED_RANGE
            )
            last_tick = max(last_tick + 1, round(frame.time / TICK))
            picture.pts, picture.time_base = last_tick, TICK
            container.mux(stream.encode(picture))

        try:
            yield write
        finally:
            if last_tick >= 0:
                container.mux(stream.encode())


@contextmanager
def dac_xml(path: Path, images: Sequence[Path]) -> Iterator[Writer]:
    """The contest's result file. Its edges are pixels inside the box, and its `length` is the frame's height."""
    start = perf_counter()
    with TemporaryFile("w+", encoding="utf-8") as file:  # the runtime stands before the images

        def write(frame: Prepared, _: Tensor, records: Sequence[Any]) -> None:
            (found,) = records
            name = NOT_IN_XML.sub("\ufffd", images[found.frame].name) if images else f"{found.frame}.jpg"
            edges = ""
            for axis, low, extent, side in zip("xy", found[2:4], found[4:6], frame.size, strict=True):
                first = min(max(round(low), 0), side - 1)
                last = min(max(round(low + extent) - 1, first), side - 1)
                edges += f"<{axis}min>{first}</{axis}min><{axis}max>{last}</{axis}max>"
            file.write(
                f"  <image><filename>{escape(name)}</filename>"
                f"<size><width>{frame.size[0]}</width><length>{frame.size[1]}</length></size>"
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
