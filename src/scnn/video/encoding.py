"""Writing H.264 as browsers need it: 4:2:0, even sides, tagged colours and the index first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

TICK = Fraction(1, 90_000)
# A recording is written in fragments of a second, each with an index of its own, so that it plays however it ends.
RECORDING = {"movflags": "+empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
INDEX_FIRST = {"movflags": "+faststart"}
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers for them
X264 = {"crf": "21", "preset": "veryfast", "tune": "zerolatency"}  # looking ahead would hold a dozen frames


@contextmanager
def video_writer(path: Path, is_recording: bool) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield a function that takes a frame's uint8 pixels [H, W, 3] and its true time in seconds."""
    options = RECORDING if is_recording else INDEX_FIRST
    with av.open(str(path.absolute()), "w", format="mp4", options=options) as container:
        stream: Any = container.add_stream("libx264", options=X264)
        codec, converter, last_tick = stream.codec_context, VideoReformatter(), -1
        stream.pix_fmt, stream.time_base, codec.time_base = "yuv420p", TICK, TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE

        def write(pixels: np.ndarray, time: float) -> None:
            nonlocal last_tick
            height, width = pixels.shape[:2]
            if height % 2 or width % 2:
                pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            if last_tick < 0:
                stream.height, stream.width = pixels.shape[:2]
            picture = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24")
            picture = converter.reformat(
                picture, stream.width, stream.height, "yuv420p", dst_colorspace=BT709, dst_color_range=LIMITED_RANGE
            )
            last_tick = max(last_tick + 1, round(time / TICK))
            picture.pts, picture.time_base = last_tick, TICK
            container.mux(stream.encode(picture))

        try:
            yield write
        finally:
            if last_tick >= 0:
                container.mux(stream.encode())
