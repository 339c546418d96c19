"""Frames from videos and image files, as a player shows them."""

import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from scnn.errors import UserError, first_line

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 8192
# Scaling a video to even sides leaves its pixels this far from square, and no labelling tool honours that.
SQUARE_ENOUGH = 0.02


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


def read_image(path: Path) -> np.ndarray:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            _check_size(path, *image.size)
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Pillow would clip these at 255
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: the image is over the limit of {LARGEST_SIDE} pixels a side") from error
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path}: not a readable image ({first_line(error)})") from error


def read_images(paths: Iterable[Path], frame_rate: float) -> Iterator[Frame]:
    return (Frame(index / frame_rate, read_image(path)) for index, path in enumerate(paths))


def read_arrays(images: Iterable[Any], frame_rate: float) -> Iterator[Frame]:
    """RGB arrays, tensors or PIL images."""
    for index, item in enumerate(images):
        item = item.convert("RGB") if isinstance(item, Image.Image) else item
        pixels = np.array(item.cpu().numpy() if hasattr(item, "cpu") else item)  # a camera may reuse its buffer
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(f"frame {index} is {pixels.dtype} {list(pixels.shape)}, not RGB as uint8 [H, W, 3]")
        yield Frame(index / frame_rate, pixels)


def read_video(path: Path) -> Iterator[Frame]:
    """Every frame with its true time. A video that breaks off raises after its last good frame."""
    count, origin = 0, None
    try:
        # A playlist in a video's clothes must not reach for the network.
        with av.open(
            str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace"
        ) as container:
            if not container.streams.video:
                raise UserError(f"{path}: no video stream")
            stream = container.streams.video[0]
            _check_size(path, stream.width, stream.height)
            step = 1 / float(stream.average_rate or stream.guessed_rate or 30)
            time = -step
            for frame in _decode(container, stream):
                origin = (frame.time or 0.0) if origin is None else origin
                stamped = -step if frame.time is None else frame.time - origin
                time = stamped if stamped > time else time + step  # raw streams have no times
                yield Frame(time, _upright(frame, float(stream.sample_aspect_ratio or 1)))
                count += 1
    except (av.FFmpegError, OSError, EOFError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        where = f"the video breaks off at frame {count}" if count else "not a readable video, or cut short"
        raise UserError(f"{path}: {where} ({reason})") from error
    if not count:
        raise UserError(f"{path}: the video has no frames")


def _decode(container: Any, stream: Any) -> Iterator[Any]:
    packets, end = 0, 0.0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError("a frame's data is incomplete")
        packets += packet.size > 0
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * stream.time_base))
        for frame in packet.decode():
            if frame.is_corrupt:
                raise EOFError("a frame is damaged")
            yield frame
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


def _upright(frame: Any, pixel_aspect: float) -> np.ndarray:
    width = frame.width if abs(pixel_aspect - 1) < SQUARE_ENOUGH else round(frame.width * pixel_aspect)
    pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        across, shear_down, _, shear_across, down = struct.unpack("5i", bytes(matrix)[:20])
        if abs(shear_down) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), shear_across, shear_down
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(pixels)
