"""Pictures as the annotated video stores them: YUV 4:2:0, in BT.709's colours and the limited range.

A picture is uint8 [H * 3 / 2, W], with the luma's rows first and the two planes of chroma after them.
"""

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

FORMAT = "yuv420p"
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers for them
# Y, U and V from red, green, blue and 1.
FROM_RGB = np.array([[0.1826, 0.6142, 0.0620, 16], [-0.1006, -0.3386, 0.4392, 128], [0.4392, -0.3989, -0.0403, 128]])


def from_frame(frame: Any, converter: VideoReformatter) -> np.ndarray:
    """Convert one of PyAV's frames, with even sides, into a picture of its own."""
    colours = {"dst_colorspace": BT709, "dst_color_range": LIMITED_RANGE}
    return converter.reformat(frame, format=FORMAT, threads=1, **colours).to_ndarray()


def from_rgb(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 pixels [H, W, 3]. An odd side gains one pixel."""
    height, width = pixels.shape[:2]
    if height % 2 or width % 2:
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24")
    return from_frame(frame, VideoReformatter())


def planes_of(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the luma [1, H, W] and of the chroma [2, H / 2, W / 2]."""
    height, width = len(picture) * 2 // 3, picture.shape[1]
    return picture[None, :height], picture[height:].reshape(2, height // 2, width // 2)
