"""Frames from video files, as a player shows them."""

import math
import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from typing_extensions import override

from scnn.errors import UserError, first_line
from scnn.video import yuv
from scnn.video.frames import RANGE_FRAMES, Frame, check_size, range_of, stretched

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv")
VIDEO_SUFFIXES += (".m2ts", ".h264", ".264", ".h265", ".hevc", ".mxf", ".3gp", ".ogv", ".vob", ".asf", ".y4m", ".mjpeg")  # type: ignore[assignment]
STILL_CODECS = ("png", "mjpeg", "bmp", "tiff", "webp", "gif")
# Scaling a video to even sides leaves its pixels this far from square, and no labelling tool honours that.
SQUARE_ENOUGH = 0.02
LEAST_YUV_PIXELS = 100_000  # a smaller frame has little time to save, and little colour to lose

Stamped = Iterator[tuple[float | None, Any]]  # PyAV's frames with their times


@dataclass(frozen=True)
class Converters:
    """One of FFmpeg's converters for each use, since a converter sets itself up anew whenever its task changes."""

    scaling: VideoReformatter = field(default_factory=VideoReformatter)
    scaled_to_rgb: VideoReformatter = field(default_factory=VideoReformatter)
    whole_to_rgb: VideoReformatter = field(default_factory=VideoReformatter)
    whole_to_yuv: VideoReformatter = field(default_factory=VideoReformatter)


class Decoded(Frame):
    """A frame that is converted only as far as it is asked for."""

    def __init__(self, time: float, frame: Any, pixel_aspect: float, converters: Converters) -> None:
        self.time, self.frame, self.converters = time, frame, converters
        self.turned, across, down = False, 1, 1
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            across, shear_down, _, shear_across, down = struct.unpack("5i", bytes(matrix)[:20])
            if abs(shear_down) > abs(across):
                self.turned, across, down = True, shear_across, shear_down
        self.steps = (-1 if down < 0 else 1, -1 if across < 0 else 1)
        self.width = frame.width if abs(pixel_aspect - 1) < SQUARE_ENOUGH else round(frame.width * pixel_aspect)
        self.size = (frame.height, self.width) if self.turned else (self.width, frame.height)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Turn and mirror pixels as the video's display matrix asks."""
        turned = pixels.swapaxes(0, 1) if self.turned else pixels
        return np.ascontiguousarray(turned[:: self.steps[0], :: self.steps[1]])

    @cached_property
    def pixels(self) -> np.ndarray:  # type: ignore[override]
        """The whole frame as uint8 [H, W, 3]."""
        converted = self.converters.whole_to_rgb.reformat(self.frame, self.width, self.frame.height, "rgb24", threads=1)
        return self.upright(converted.to_ndarray())

    @override
    def scaled(self, height: int, width: int) -> np.ndarray:
        """Scale as YUV, and convert only the result. That is many times as fast, and pairs of pixels share a hue."""
        if self.frame.format.is_rgb or math.prod(self.size) < LEAST_YUV_PIXELS or (width, height) == self.size:
            return super().scaled(height, width)
        sides = (height, width) if self.turned else (width, height)
        scaled = self.converters.scaling.reformat(self.frame, *sides, "yuv422p", threads=1)
        return self.upright(self.converters.scaled_to_rgb.reformat(scaled, format="rgb24", threads=1).to_ndarray())

    @override
    def as_yuv(self) -> np.ndarray:
        is_upright = not self.turned and self.steps == (1, 1) and self.width == self.frame.width
        if is_upright and all(side % 2 == 0 for side in self.size):
            return yuv.from_frame(self.frame, self.converters.whole_to_yuv)
        return super().as_yuv()


def open_video(path: Path) -> Any:
    """Open a file as a PyAV container."""
    # A playlist in a video's clothes must not reach for the network.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace")


def moving_stream(container: Any) -> Any:
    """Return the first video stream that is no cover picture, if there is one."""
    cover = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover]
    moving = [stream for stream in streams if stream.codec_context and stream.codec_context.name not in STILL_CODECS]
    return next(iter(moving or streams), None)


def is_video(path: Path) -> bool:
    """Ask FFmpeg whether a file is a video."""
    with suppress(av.FFmpegError, OSError, EOFError, ValueError), open_video(path) as container:
        stream = moving_stream(container)
        return bool(stream and stream.width and not re.search("tty|image2|bin", container.format.name))
    return False


def read_video(path: Path) -> Iterator[Frame]:
    """Yield every frame with its true time. A video that breaks off raises after its last good frame."""
    return frames_in(str(path), partial(open_video, path), _decode, _spread_over(path))


def _spread_over(path: Path) -> Iterator[Any]:
    """Yield a few of PyAV's frames from all over a file, or none if it cannot be sought in."""
    with suppress(av.FFmpegError), open_video(path) as container:  # damage is reported when it is read
        stream, start, duration = moving_stream(container), container.start_time or 0, container.duration or 0
        for number in range(RANGE_FRAMES):
            container.seek(start + duration * number // RANGE_FRAMES)
            yield from islice(container.decode(stream), 1)


def frames_in(
    name: str, opened: Callable[[], Any], decode: Callable[[Any, Any], Stamped], later_frames: Iterable[Any] = ()
) -> Iterator[Frame]:
    """Open a container and yield the frames that `decode` gives, upright and in 8 bits. `name` is for messages.

    Grey of more than 8 bits is stretched by the range of its first frames and of `later_frames`.
    """
    count, origin, converters, failure = 0, None, Converters(), None
    try:
        with opened() as container:
            if (stream := moving_stream(container)) is None or stream.codec_context is None:
                raise UserError(f"{name}: no video stream that FFmpeg can decode")
            check_size(name, stream.width, stream.height)
            step = 1 / float(stream.average_rate or stream.guessed_rate or 30)
            frames, limits, time = decode(container, stream), None, -step
            if re.match(r"gray\w", stream.pix_fmt or ""):  # thermal video, with more than 8 bits
                first = list(islice(frames, RANGE_FRAMES))
                samples = chain((frame for _, frame in first), later_frames)
                frames, limits = chain(first, frames), range_of(map(_deep, samples)) or (0, 1)
            for stamp, frame in frames:
                origin = (stamp or 0.0) if origin is None else origin
                stamped = -step if stamp is None else stamp - origin
                time = stamped if stamped > time else time + step  # raw streams have no times
                aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
                decoded = Decoded(time, frame, float(aspect or 1), converters)
                if limits is None:
                    yield decoded
                else:
                    grey = _deep(frame, width=decoded.width, height=frame.height)
                    yield Frame(time, decoded.upright(stretched(grey, limits)))
                count += 1
    except (av.FFmpegError, OSError, EOFError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        where = f"the video breaks off at frame {count}" if count else "not a readable video, or cut short"
        failure = f"{where} ({reason})"
    if failure:  # raised out here, since FFmpeg's own error holds the whole address with its password
        raise UserError(f"{name}: {failure}")
    if not count:
        raise UserError(f"{name}: the video has no frames")


def _decode(container: Any, stream: Any) -> Stamped:
    """Yield each frame with its time. AVI stores none: its frames are shown in the time slots that its packets fill."""
    packets, end, slots, in_slots = 0, 0.0, deque[float](), container.format.name == "avi"
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError("a frame's data is incomplete")
        packets += packet.size > 0
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * stream.time_base))
        if in_slots and packet.size and packet.dts is not None:
            slots.append(float(packet.dts * stream.time_base))
        for frame in packet.decode():
            if frame.is_corrupt:
                raise EOFError("a frame is damaged")
            slot = slots.popleft() if slots else None
            yield slot if in_slots else frame.time, frame
    # A file cut between two frames decodes without an error. Only its header tells.
    if stream.frames:
        edited = "mov" in container.format.name and end >= float(stream.duration * stream.time_base) - 1e-3
        dropped = container.format.name == "avi" and end >= float(stream.frames * stream.time_base) - 1e-3
        if packets < stream.frames and not edited and not dropped:
            raise EOFError(f"its header promises {stream.frames} frames")
    elif (promised := _promised_seconds(container, stream)) > end + 0.25:
        raise EOFError(f"its header promises {promised:.1f} s")


def _promised_seconds(container: Any, stream: Any) -> float:
    if clock := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def _deep(frame: Any, **size: int) -> np.ndarray:
    return frame.to_ndarray(format="grayf32le" if "grayf" in frame.format.name else "gray16le", **size)
