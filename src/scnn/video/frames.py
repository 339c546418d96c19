"""Frames from image files and arrays, as a player shows them."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from scnn.errors import UserError, first_line
from scnn.video import yuv

RANGE_FRAMES = 16  # that the grey limits of a thermal clip are taken from
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 8192
UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,32})[-_]+")

GreyRange = tuple[float, float]


class Frame:
    """One picture. `time` is in seconds since the first frame, and `pixels` are uint8 [H, W, 3]."""

    def __init__(self, time: float, pixels: np.ndarray) -> None:
        self.time, self.pixels, self.size = time, pixels, (pixels.shape[1], pixels.shape[0])

    def scaled(self, height: int, width: int) -> np.ndarray:
        """Return the pixels that a detector of this size sees, in training, evaluation and prediction alike."""
        return resize(self.pixels, height, width)

    def as_yuv(self) -> np.ndarray:
        """Return a copy of the whole frame as the annotated video stores it."""
        return yuv.from_rgb(self.pixels)


def natural_key(name: str) -> tuple[list[Any], str]:
    """Return a key that sorts names by the numbers in them.

    >>> sorted(["10.jpg", "2.jpg"], key=natural_key)
    ['2.jpg', '10.jpg']
    """
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))], name


def is_clutter(name: str) -> bool:
    """Tell whether a file or folder is hidden, or is an operating system's own."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_names(names: Iterable[str]) -> list[str]:
    """Pick the images among some file names, in the order of their frames."""
    return in_frame_order(name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not is_clutter(name))


def in_frame_order(images: Iterable[str]) -> list[str]:
    """Sort images by the numbers in their names. An upload's random prefix does not count, and times are decimals.

    >>> in_frame_order(["0a1b2c3d-t=0.2.jpg", "ff1b2c3d-t=0.066.jpg", "1a1b2c3d-t=0.jpg"])
    ['1a1b2c3d-t=0.jpg', 'ff1b2c3d-t=0.066.jpg', '0a1b2c3d-t=0.2.jpg']
    >>> in_frame_order(["cam1.100.jpg", "cam1.99.jpg", "cam1.101.jpg"])
    ['cam1.99.jpg', 'cam1.100.jpg', 'cam1.101.jpg']
    >>> in_frame_order(["1.000.jpg", "0.100.jpg", "0.067.jpg"])
    ['0.067.jpg', '0.100.jpg', '1.000.jpg']
    """
    keys = {name: name for name in images}
    prefixes = [match[0] for name in keys if (match := UPLOAD_PREFIX.match(name))]
    is_random = len(set(prefixes)) == len(keys) and any(re.search("[a-f]", prefix) for prefix in prefixes)
    if is_random and len(unprefixed := {UPLOAD_PREFIX.sub("", name): name for name in keys}) == len(keys):
        keys = {name: key for key, name in unprefixed.items()}
    sort_key = natural_key if _point_joins_counts(keys.values()) else _decimal_key
    return sorted(keys, key=lambda name: sort_key(keys[name]))


def _point_joins_counts(names: Iterable[str]) -> bool:
    """Tell counts such as cam1.99 and cam1.100 from decimals, which end in a zero only if all are equally long."""
    return any(re.search(r"\d\.\d+0\D*$", name.rpartition(".")[0]) for name in names)


def _decimal_key(name: str) -> tuple[Any, ...]:
    stem, _, suffix = name.casefold().rpartition(".")
    parts = re.split(r"(\d+(?:\.\d+(?=\D*$))?)", stem)
    return tuple(Decimal(part) if index % 2 else part for index, part in enumerate(parts)), suffix


def resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Scale uint8 pixels [H, W, 3], bilinearly and without aliasing."""
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def check_size(path: Path | str, width: int, height: int) -> None:
    """Refuse a frame that is too large to hold in memory safely."""
    if max(width, height) > LARGEST_SIDE:
        raise UserError(f"{path}: {width}x{height} pixels is over the limit of {LARGEST_SIDE} a side")


def range_of(frames: Iterable[np.ndarray]) -> GreyRange | None:
    """Choose the values that become black and white. A few dead or hot pixels do not set them."""
    samples = [frame[np.isfinite(frame)][:: max(1, frame.size // 100_000)] for frame in frames]
    if not samples or not len(values := np.concatenate(samples).astype(float)):
        return None
    low, high = np.percentile(values, [0.1, 99.9])
    low, high = (low, high) if high > low else (values.min(), values.max())
    return float(low), float(high + 0.1 * (high - low) if high > low else low + 1)


def stretched(grey: np.ndarray, limits: GreyRange | None) -> np.ndarray:
    """Turn grey values [H, W] of any depth into uint8 [H, W, 3], from black to white between the limits."""
    low, high = limits or range_of([grey]) or (0, 1)
    scaled = np.nan_to_num((grey.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).round()
    return scaled.astype(np.uint8)[..., None].repeat(3, 2)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey_range(paths: Sequence[Path]) -> GreyRange | None:
    """Choose the limits for a clip of images with more than 8 bits, so that all its frames are scaled alike."""
    frames = []
    for path in paths[:: max(1, len(paths) // RANGE_FRAMES)]:
        with suppress(UserError), _opened(path) as image:  # a bad one is reported when it is read
            if not _is_deep(image):
                break
            frames.append(np.asarray(image))
    return range_of(frames)


def image_size(path: Path) -> tuple[int, int]:
    """Return an image's width and height once it is upright, without decoding it."""
    with _opened(path) as image:
        return image.size[::-1] if image.getexif().get(ExifTags.Base.Orientation, 1) > 4 else image.size


def read_image(path: Path, limits: GreyRange | None = None, least_side: int | None = None) -> np.ndarray:
    """Read an image, upright, as uint8 [H, W, 3]. With `least_side`, a JPEG is decoded faster at a smaller size."""
    with _opened(path) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        upright = ImageOps.exif_transpose(image)
        return stretched(np.asarray(upright), limits) if _is_deep(upright) else np.asarray(upright.convert("RGB"))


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
    """Read image files as the frames of a clip."""
    limits = grey_range(paths)
    return (Frame(index / frame_rate, read_image(path, limits)) for index, path in enumerate(paths))


def read_arrays(images: Iterable[Any], frame_rate: float) -> Iterator[Frame]:
    """Yield RGB arrays, tensors or PIL images as the frames of a clip."""
    for index, item in enumerate(images):
        item = item.convert("RGB") if isinstance(item, Image.Image) else item
        pixels = np.array(item.cpu().numpy() if hasattr(item, "cpu") else item)  # a camera may reuse its buffer
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(f"frame {index} is {pixels.dtype} {list(pixels.shape)}, not RGB as uint8 [H, W, 3]")
        yield Frame(index / frame_rate, pixels)
