"""Synthetic drone-like clips, written as ordinary videos with box files.

Their motion is matched to real drone footage: see "The demo" in docs/data.md.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event

import av
import numpy as np
from filelock import FileLock
from PIL import Image

from scnn.data.progress import console, in_parallel

VERSION = 2
SIDE = 96
FRAME_RATE = 30
CAMERA_SPEED = 0.9  # the median, in pixels a frame
TARGET_SPEED = 0.1  # the median, in its own widths a frame
# Each kind's length and breadth, as shares of its size.
KINDS = {"boat": (1.2, 0.75), "building": (1.0, 1.0), "car": (1.15, 0.75), "drone": (1.0, 1.0), "person": (0.8, 1.1)}
GROUNDS = np.array([(70, 105, 60), (125, 115, 85), (60, 90, 115), (105, 105, 100)], np.float32)
PAINTS = np.array([(225, 55, 45), (240, 205, 50), (235, 235, 240), (230, 90, 200), (245, 140, 35)], np.float32)


def generate(folder: Path, clips: int, write: Callable[[Path, int, Event], None]) -> Path:
    """Return the folder of so many clips, which `write` makes on first use. A count always gives the same clips."""
    root = folder / f"v{VERSION}-{clips}"
    if not root.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "build.lock"):
            if not root.exists():
                console.print(f"Generating {clips} synthetic clips in {root}")
                scratch = root.with_suffix(".part")
                shutil.rmtree(scratch, ignore_errors=True)
                in_parallel(lambda seed, stop: write(scratch, seed, stop), range(clips), "Generating")
                scratch.rename(root)
    return root


def write(root: Path, seed: int, _: Event) -> None:
    """Write one clip and its boxes."""
    kind = list(KINDS)[seed % len(KINDS)]
    frames, boxes = render(kind, seed)
    write_video(path := root / kind / f"{kind}{seed}.mp4", frames)
    np.savetxt(path.with_suffix(".txt"), boxes, fmt="%.2f", delimiter=",")


def write_video(path: Path, frames: np.ndarray) -> None:
    """Write uint8 frames [n, SIDE, SIDE, 3] as H.264, the same bytes each time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        # On AVX-512, x264's own choice of routines gives other bytes on each run.
        options = {"crf": "14", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", FRAME_RATE, options)
        stream.width = stream.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def render(kind: str, seed: int, length: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a clip's frames [n, SIDE, SIDE, 3] and boxes [n, 4], with NaN where a tree hides the target."""
    random = np.random.default_rng([VERSION, seed])
    length = length or int(random.integers(32, 49))
    steps = np.arange(length)[:, None]
    pan = _velocity(random, CAMERA_SPEED)
    shake = np.hypot(*pan) * random.normal(0, 0.3, (length, 2)).cumsum(0)
    camera = _folded(pan * steps + shake + SIDE / 2, SIDE) - SIDE / 2
    view = partial(
        ground_of(random).transform, (SIDE, SIDE), Image.Transform.AFFINE, resample=Image.Resampling.BILINEAR
    )
    frames = np.stack([np.asarray(view((1, 0, x, 0, 1, y))) for x, y in SIDE / 2 + camera]).astype(np.float32)
    for _ in range(random.integers(2, 5)):  # distractors: rocks and bushes as large as a target, and bright litter
        place, radius = random.uniform(0, SIDE, 2) - camera, random.uniform(3, 8)
        _paint(frames, _disc(place, radius), GROUNDS[random.integers(4)] * random.uniform(0.5, 1.4))
    for _ in range(random.integers(0, 3)):
        place = random.uniform(0, SIDE, 2) + random.normal(0, 0.4, 2) * steps - camera
        _paint(frames, _disc(place, random.uniform(1.2, 2.5)), PAINTS[random.integers(5)])

    upright = random.random() < 0.5
    proportions = np.array(KINDS[kind][::-1] if upright else KINDS[kind])
    size = proportions * random.uniform(11, 19) * (1 + random.normal(0, 0.002) * steps)
    phase, turn = random.uniform(0, 2 * np.pi, 2), random.uniform(0.05, 0.25, 2)
    drift = _velocity(random, TARGET_SPEED * size[0, 0])
    path = random.uniform(0, SIDE, 2) + drift * steps + 4 * np.hypot(*drift) * np.sin(phase + turn * steps)
    centre = size / 2 + _folded(path, SIDE - size)
    cover = draw_shape(frames, kind, centre, size, upright, PAINTS[random.integers(5)] * random.uniform(0.8, 1.05))
    boxes = np.concatenate([centre - size / 2, size], 1)
    if random.random() < 0.25:  # a tree top slides over the target's way
        crossing = random.integers(length)
        way = centre[crossing] + random.normal(0, 3, 2) + random.normal(0, 2, 2) * (steps - crossing)
        tree = _disc(way, random.uniform(7, 13))
        _paint(frames, tree, np.array([35, 70, 35], np.float32))
        boxes[(tree * cover).sum((1, 2)) > 0.75 * cover.sum((1, 2))] = np.nan
    frames *= 1 + random.normal(0, 0.003) * steps[:, :, None, None]
    frames += random.uniform(1, 3) * random.standard_normal(frames.shape, np.float32)
    return frames.clip(0, 255).astype(np.uint8), boxes


def draw_shape(
    frames: np.ndarray, kind: str, centres: np.ndarray, size: np.ndarray, upright: bool, paint: np.ndarray
) -> np.ndarray:
    """Paint an object into each frame, and return how much of each pixel it covers."""
    along, across = (2 * offset / size[:, axis, None, None] for axis, offset in enumerate(_offsets(centres)))
    body, marking = _shape(kind, *((across, along) if upright else (along, across)))
    cover = np.clip(body * size.min() / 2 + 0.5, 0, 1)
    _paint(frames, cover, paint)
    _paint(frames, cover * np.clip(marking * size.min() / 2 + 0.5, 0, 1), paint * 0.4)
    return cover


def _velocity(random: np.random.Generator, median: float) -> np.ndarray:
    """Real speeds are about log-normal: most clips are calm, and a few are wild."""
    angle = random.uniform(0, 2 * np.pi)
    return median * np.exp(np.clip(random.normal(0, 0.9), -2, 1.8)) * np.array([np.cos(angle), np.sin(angle)])


def _folded(path: np.ndarray, room: np.ndarray | float) -> np.ndarray:
    """Reflect a path, so that it turns back at 0 and at `room`."""
    return np.abs((path / room + 1) % 2 - 1) * room


def ground_of(random: np.random.Generator) -> Image.Image:
    """Make a texture of twice the frame's sides."""
    texture = np.zeros((2 * SIDE, 2 * SIDE, 3), np.float32) + GROUNDS[random.integers(4)]
    for cells, strength in ((5, 16), (14, 10), (48, 7), (120, 6)):
        grain = Image.fromarray(random.standard_normal((cells, cells), np.float32))
        smooth = np.asarray(grain.resize(texture.shape[:2], Image.Resampling.BICUBIC))
        texture += smooth[..., None] * strength * random.uniform(0.6, 1.4, 3)
    return Image.fromarray(texture.clip(0, 255).astype(np.uint8))


def _offsets(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels, centres = np.arange(SIDE, dtype=np.float32) + 0.5, centres.astype(np.float32)
    return pixels[None, None, :] - centres[:, 0, None, None], pixels[None, :, None] - centres[:, 1, None, None]


def _disc(centres: np.ndarray, radius: float) -> np.ndarray:
    x, y = _offsets(centres)
    return np.clip(radius + 0.5 - np.sqrt(x * x + y * y), 0, 1)


def _paint(frames: np.ndarray, cover: np.ndarray, colour: np.ndarray) -> None:
    touched = cover > 0
    frames[touched] += cover[touched][:, None] * (colour - frames[touched])


def _shape(kind: str, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a kind's body and its marking over a box from -1 to 1, each positive inside."""
    box, radius = 1 - np.maximum(abs(along), abs(across)), np.hypot(along, across)
    if kind == "boat":
        return np.minimum(box, (1 - along) * 1.2 - abs(across)), 0.3 - np.hypot(along + 0.3, across)
    if kind == "building":
        return box, 0.08 - abs(across) + 0 * along
    if kind == "car":
        return box, np.minimum(0.15 - abs(along - 0.35), 0.7 - abs(across))
    if kind == "drone":
        return np.maximum(0.45 - np.hypot(abs(along) - 0.55, abs(across) - 0.55), 0.45 - radius), 0.2 - radius
    return 1 - radius, 0.35 - radius
