"""Synthetic clips of several objects that cross, enter and leave, before a fixed camera."""

from pathlib import Path
from threading import Event

import numpy as np

from scnn.data.demo import KINDS, PAINTS, SIDE, VERSION, draw_shape, ground_of, write_video

CLASSES = ("car", "drone", "person")


def render(seed: int) -> tuple[np.ndarray, list[str]]:
    """Return a clip's frames, and a CSV row for each object whose centre is in view."""
    random = np.random.default_rng([VERSION, 1, seed])
    steps = np.arange(random.integers(32, 49))[:, None]
    frames = np.asarray(ground_of(random), np.float32)[None, :SIDE, :SIDE].repeat(len(steps), 0)
    rows = []
    for number in range(1, random.integers(3, 7)):
        kind, angle = CLASSES[random.integers(3)], random.uniform(0, 2 * np.pi)
        velocity = random.uniform(0.4, 2) * np.array([np.cos(angle), np.sin(angle)])
        centres = random.uniform(0.15, 0.85, 2) * SIDE + velocity * (steps - random.integers(len(steps)))
        size = np.array(KINDS[kind]) * random.uniform(11, 19) + 0 * steps
        draw_shape(frames, kind, centres, size, False, PAINTS[random.integers(5)] * random.uniform(0.8, 1.05))
        for frame in np.flatnonzero(((centres >= 0) & (centres < SIDE)).all(1)):
            box = ",".join(f"{value:.2f}" for value in (*(centres - size / 2)[frame], *size[frame]))
            rows.append((frame, f"{frame},{number},{kind},{box}"))
    rows += [(frame, f"{frame},,,,,,") for frame in {*range(len(steps))} - {frame for frame, _ in rows}]
    frames += random.uniform(1, 3) * random.standard_normal(frames.shape, np.float32)
    return frames.clip(0, 255).astype(np.uint8), [row for _, row in sorted(rows)]


def write(root: Path, seed: int, _: Event) -> None:
    """Write one clip and its table."""
    frames, rows = render(seed)
    write_video(path := root / f"scene{seed}.mp4", frames)
    path.with_suffix(".csv").write_text("\n".join(["frame,id,label,x,y,w,h", *rows, ""]))
