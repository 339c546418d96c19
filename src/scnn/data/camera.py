"""Whether the camera moves, and how much of the picture does."""

from collections.abc import Sequence
from itertools import islice
from threading import Event

import numpy as np
import torch

from scnn.data.clip import Clip, evenly_spaced
from scnn.data.progress import in_parallel
from scnn.schemes.motion import MotionTest, median_of, moving_cells

CAMERA_CLIPS = 12
USUAL_MOTION = MotionTest(threshold=12, margin=2)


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


def moving_cell_share(clips: Sequence[Clip], span: int, height: int, width: int) -> float:
    """Return the share of cells that `scheme=sparse` would compute in the first snippets of some sampled clips."""

    def share(clip: Clip, _: Event) -> float:
        images = np.stack([frame.scaled(height, width) for frame in islice(clip.entry.frames(), span)])
        frames = torch.from_numpy(images).movedim(-1, 1)[None]
        cells = moving_cells(frames, median_of(frames), USUAL_MOTION).with_dense_snippets_filled()
        return cells.coarse.float().mean().item()

    shares, _ = in_parallel(share, evenly_spaced(clips, CAMERA_CLIPS), "Looking for motion")
    return float(np.mean(shares)) if shares else 0.0
