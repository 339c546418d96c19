"""Whether the camera moves."""

from collections.abc import Sequence
from itertools import islice
from threading import Event

import numpy as np

from scnn.data.clip import Clip, spread_over
from scnn.data.progress import in_parallel

CAMERA_CLIPS = 12


def moving_share(clips: Sequence[Clip]) -> float:
    """Of some clips. A camera moves if most of a picture's edges have changed half a second later."""

    def moves(clip: Clip, _: Event) -> bool:
        frames = list(islice(clip.entry.frames(), max(2, min(30, round(clip.frame_rate / 2)))))
        first, last = (frame.scaled(144, 256).mean(2) for frame in (frames[0], frames[-1]))
        slope = np.hypot(*np.gradient(first))
        edges = slope >= max(2, np.quantile(slope, 0.8))
        return bool(edges.any() and np.median(np.abs(last - first)[edges] / slope[edges]) > 0.4)

    return float(np.mean(in_parallel(moves, spread_over(clips, CAMERA_CLIPS), "Watching the camera")[0] or [False]))
