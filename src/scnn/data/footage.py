"""Frames from videos and image files, as a player shows them."""

import re
import struct
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from scnn.errors import UserError, first_line

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv")
VIDEO_SUFFIXES += (".m2ts", ".h264", ".264", ".h265", ".hevc", ".mxf", ".3gp", ".ogv", ".vob", ".asf", ".y4m", ".mjpeg")  # type: ignore[assignment]
STILL_CODECS = ("png", "mjpeg", "bmp", "tiff", "webp", "gif")
RANGE_FRAMES = 16  # that the grey levels of a thermal clip are taken from
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 8192
# Scaling a video to even sides leaves its pixels this far from square, and no labelling tool honours that.
SQUARE_ENOUGH = 0.02

Levels = tuple[float, float]


class Frame(NamedTuple):
    time: float  # seconds since the first frame
    pixels: np.ndarray  # uint8 [H, W, 3]


def natural_key(name: str) -> tuple[list[Any], str]:
    """
    >>> sorted(["10.jpg", "2.jpg"], key=natural_key)
    ['2.jpg', '10.jpg']
    """
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))], name


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_names(names: Iterable[str]) -> list[str]:
    images = (name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not is_clutter(name))
    return sorted(images, key=natural_key)


def resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The one resizing that training, evaluation and prediction share."""
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def _check_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > LARGEST_SIDE:
        raise UserError(f"{path}: {width}x{height} pixels is over the limit of {LARGEST_SIDE} a side")


def _range_of(frames: Iterable[np.ndarray]) -> Levels | None:
    """The values that become black and white. A few dead or hot pixels do not set them; a tiny target saturates."""
    samples = [frame[np.isfinite(frame)][:: max(1, frame.size // 100_000)] for frame in frames]
    if not samples or not len(values := np.concatenate(samples).astype(float)):
        return None
    low, high = np.percentile(values, [0.1, 99.9])
    low, high = (low, high) if high > low else (values.min(), values.max())
    return float(low), float(high + 0.1 * (high - low) if high > low else low + 1)


def _stretched(grey: np.ndarray, levels: Levels | None) -> np.ndarray:
    low, high = levels or _range_of([grey]) or (0, 1)
    scaled = np.nan_to_num((grey.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).round()
    return scaled.astype(np.uint8)[..., None].repeat(3, 2)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey_range(paths: Sequence[Path]) -> Levels | None:
    """For a clip of images with more than 8 bits, so that all its frames are scaled alike."""
    frames = []
    for path in paths[:: max(1, len(paths) // RANGE_FRAMES)]:
        with suppress(UserError), _opened(path) as image:  # a bad one is reported when it is read
            if not _is_deep(image):
                break
            frames.append(np.asarray(image))
    return _range_of(frames)


def image_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size[::-1] if image.getexif().get(0x0112, 1) > 4 else image.size


def read_image(path: Path, levels: Levels | None = None) -> np.ndarray:
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        return _stretched(np.asarray(upright), levels) if _is_deep(upright) else np.asarray(upright.convert("RGB"))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            _check_size(path, *image.size)
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: the image is over the limit of {LARGEST_SIDE} pixels a side") from error
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path}: not a readable image ({first_line(error)})") from error


def read_images(paths: Sequence[Path], frame_rate: float) -> Iterator[Frame]:
    levels = grey_range(paths)
    return (Frame(index / frame_rate, read_image(path, levels)) for index, path in enumerate(paths))


def read_arrays(images: Iterable[Any], frame_rate: float) -> Iterator[Frame]:
    """RGB arrays, tensors or PIL images."""
    for index, item in enumerate(images):
        item = item.convert("RGB") if isinstance(item, Image.Image) else item
        pixels = np.array(item.cpu().numpy() if hasattr(item, "cpu") else item)  # a camera may reuse its buffer
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(f"frame {index} is {pixels.dtype} {list(pixels.shape)}, not RGB as uint8 [H, W, 3]")
        yield Frame(index / frame_rate, pixels)


def open_video(path: Path) -> Any:
    # A playlist in a video's clothes must not reach for the network.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace")


def moving_stream(container: Any) -> Any:
    """The first video stream that is no cover picture, if there is one."""
    streams = [own for own in container.streams.video if not own.disposition & av.stream.Disposition.attached_pic]
    return min(
        streams, key=lambda own: own.codec_context is None or own.codec_context.name in STILL_CODECS, default=None
    )


def is_video(path: Path) -> bool:
    with suppress(av.FFmpegError, OSError, EOFError, ValueError), open_video(path) as container:
        stream = moving_stream(container)
        return bool(stream and stream.width and not re.search("tty|image2|bin", container.format.name))
    return False


def read_video(path: Path) -> Iterator[Frame]:
    """Every frame with its true time. A video that breaks off raises after its last good frame."""
    count, origin = 0, None
    try:
        with open_video(path) as container:
            if (stream := moving_stream(container)) is None or stream.codec_context is None:
                raise UserError(f"{path}: no video stream that FFmpeg can decode")
            _check_size(path, stream.width, stream.height)
            step = 1 / float(stream.average_rate or stream.guessed_rate or 30)
            frames, levels, time = _decode(container, stream), None, -step
            if re.match(r"gray\w", stream.pix_fmt or ""):  # thermal video, with more than 8 bits
                first = list(islice(frames, RANGE_FRAMES))
                frames, levels = chain(first, frames), _range_of(_deep(frame) for _, frame in first) or (0, 1)
            for stamp, frame in frames:
                origin = (stamp or 0.0) if origin is None else origin
                stamped = -step if stamp is None else stamp - origin
                time = stamped if stamped > time else time + step  # raw streams have no times
                aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
                yield Frame(time, _upright(frame, float(aspect or 1), levels))
                count += 1
    except (av.FFmpegError, OSError, EOFError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        where = f"the video breaks off at frame {count}" if count else "not a readable video, or cut short"
        raise UserError(f"{path}: {where} ({reason})") from error
    if not count:
        raise UserError(f"{path}: the video has no frames")


def _decode(container: Any, stream: Any) -> Iterator[tuple[float | None, Any]]:
    """Each frame with its time. AVI stores none: its frames are shown in the time slots that its packets fill."""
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
            yield (slots.popleft() if slots else None) if in_slots else frame.time, frame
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


def _upright(frame: Any, pixel_aspect: float, levels: Levels | None) -> np.ndarray:
    width = frame.width if abs(pixel_aspect - 1) < SQUARE_ENOUGH else round(frame.width * pixel_aspect)
    size = {"width": width, "height": frame.height}
    pixels = frame.to_ndarray(format="rgb24", **size) if levels is None else _stretched(_deep(frame, **size), levels)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        across, shear_down, _, shear_across, down = struct.unpack("5i", bytes(matrix)[:20])
        if abs(shear_down) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), shear_across, shear_down
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(pixels)
