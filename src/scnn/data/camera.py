"""Whether the camera moves."""

from collections.abc import Sequence
from itertools import islice
from threading import Event

import numpy as np

from scnn.data.clip import Clip, evenly_spaced
from scnn.data.progress import in_parallel

CAMERA_CLIPS = 12


def moving_camera_share(clips: Sequence[Clip]) -> float:
    """Return the share of sampled clips in which most edges have moved half a second later."""

    def moves(clip: Clip, _: Event) -> bool:
        frames = list(islice(clip.entry.frames(), max(2, min(30, round(clip.frame_rate / 2)))))
        first, last = (frame.scaled(144, 256).mean(2) for frame in (frames[0], frames[-1]))
        slope = np.hypot(*np.gradient(first))
        edges = slope >= max(2, np.quantile(slope, 0.8))
        return bool(edges.any() and np.median(np.abs(last - first)[edges] / slope[edges]) > 0.4)

    verdicts, _ = in_parallel(moves, evenly_spaced(clips, CAMERA_CLIPS), "Watching the camera")
    return float(np.mean(verdicts)) if verdicts else 0.0
