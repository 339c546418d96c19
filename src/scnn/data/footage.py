"""Frames from image files and arrays, as a player shows them."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from scnn.errors import UserError, first_line

RANGE_FRAMES = 16  # that the grey levels of a thermal clip are taken from
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 8192

Levels = tuple[float, float]


class Frame:
    """`time` is in seconds since the first frame, and `pixels` are uint8 [H, W, 3]."""

    def __init__(self, time: float, pixels: np.ndarray) -> None:
        self.time, self.pixels, self.size = time, pixels, (pixels.shape[1], pixels.shape[0])

    def scaled(self, height: int, width: int) -> np.ndarray:
        """What a detector sees, in training, evaluation and prediction alike."""
        return resize(self.pixels, height, width)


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
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def check_size(path: Path | str, width: int, height: int) -> None:
    if max(width, height) > LARGEST_SIDE:
        raise UserError(f"{path}: {width}x{height} pixels is over the limit of {LARGEST_SIDE} a side")


def range_of(frames: Iterable[np.ndarray]) -> Levels | None:
    """The values that become black and white. A few dead or hot pixels do not set them; a tiny target saturates."""
    samples = [frame[np.isfinite(frame)][:: max(1, frame.size // 100_000)] for frame in frames]
    if not samples or not len(values := np.concatenate(samples).astype(float)):
        return None
    low, high = np.percentile(values, [0.1, 99.9])
    low, high = (low, high) if high > low else (values.min(), values.max())
    return float(low), float(high + 0.1 * (high - low) if high > low else low + 1)


def stretched(grey: np.ndarray, levels: Levels | None) -> np.ndarray:
    low, high = levels or range_of([grey]) or (0, 1)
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
    return range_of(frames)


def image_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size[::-1] if image.getexif().get(0x0112, 1) > 4 else image.size


def read_image(path: Path, levels: Levels | None = None) -> np.ndarray:
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        return stretched(np.asarray(upright), levels) if _is_deep(upright) else np.asarray(upright.convert("RGB"))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            check_size(path, *image.size)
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
