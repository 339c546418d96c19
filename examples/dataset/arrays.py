"""A dataset of .npz files, each with `frames` [n, H, W, 3] and `boxes` [n, 4]. Run this file to make a few."""

from functools import partial
from pathlib import Path

import numpy as np

from scnn.data.clip import Entry


def read(path, name):
    with np.load(path) as arrays:
        return arrays[name]


class ArrayClips:
    def __init__(self, root, frame_rate):
        self.paths, self.frame_rate = sorted(Path(root).glob("*.npz")), frame_rate

    def __iter__(self):
        for path in self.paths:
            yield Entry(
                name=path.stem,
                source=path,
                read_frames=partial(read, path, "frames"),
                read_boxes=partial(read, path, "boxes"),
                frame_rate=self.frame_rate,
            )


if __name__ == "__main__":
    from scnn.data.demo import render

    Path("arrays").mkdir(exist_ok=True)
    for seed in range(20):
        frames, boxes = render("car", seed)
        np.savez_compressed(f"arrays/car{seed}.npz", frames=frames, boxes=boxes)
