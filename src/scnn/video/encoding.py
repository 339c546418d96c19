"""Writing H.264 as browsers need it: 4:2:0, even sides, tagged colours and the index first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from scnn.video import yuv

TICK = Fraction(1, 90_000)
# A recording is written in fragments of a second, each with an index of its own, so that it plays however it ends.
RECORDING = {"movflags": "+empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
INDEX_FIRST = {"movflags": "+faststart"}
# Arithmetic coding wins back most of the size that the fastest preset costs. Looking ahead would hold a dozen frames.
X264 = {"crf": "23", "preset": "ultrafast", "coder": "ac", "tune": "zerolatency"}

WritePicture = Callable[[np.ndarray, float], None]


@contextmanager
def video_writer(path: Path, is_recording: bool) -> Iterator[WritePicture]:
    """Yield a function that takes a picture, as `Frame.as_yuv` gives it, and its true time in seconds."""
    options = RECORDING if is_recording else INDEX_FIRST
    with av.open(str(path.absolute()), "w", format="mp4", options=options) as container:
        stream: Any = container.add_stream("libx264", options=X264)
        codec, last_tick = stream.codec_context, -1
        stream.pix_fmt, stream.time_base, codec.time_base = yuv.FORMAT, TICK, TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = yuv.BT709
        codec.color_range = yuv.LIMITED_RANGE

        def write(picture: np.ndarray, time: float) -> None:
            nonlocal last_tick
            frame = av.VideoFrame.from_numpy_buffer(picture, format=yuv.FORMAT)
            if last_tick < 0:
                stream.height, stream.width = frame.height, frame.width
            elif (frame.height, frame.width) != (stream.height, stream.width):  # a folder's images may differ
                frame = frame.reformat(stream.width, stream.height)
            last_tick = max(last_tick + 1, round(time / TICK))
            frame.pts, frame.time_base = last_tick, TICK
            container.mux(stream.encode(frame))

        try:
            yield write
        finally:
            if last_tick >= 0:
                container.mux(stream.encode())
