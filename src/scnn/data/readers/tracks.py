"""A track's frames from its keyframes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Key(NamedTuple):
    """A keyframe of a track."""

    frame: int
    values: Sequence[float] | None  # None where the object is outside
    goes_on: bool  # to the next key, or else to the end


def along(keys: Sequence[Key], frames: range, times: Sequence[float] = ()) -> Iterator[tuple[int, tuple[float, ...]]]:
    """Yield each of these frames that the track is on, with its values interpolated linearly, in time if given."""

    def time_of(frame: int) -> float:
        return times[frame] if times else frame

    ordered = sorted(keys, key=lambda key: key.frame)
    for key, after in zip(ordered, [*ordered[1:], None], strict=True):
        if key.values is None:
            continue
        next_key_frame = frames.stop if after is None else after.frame
        stop = next_key_frame if key.goes_on else key.frame + 1
        start = max(0, -((frames.start - key.frame) // frames.step))
        for frame in range(frames.start + start * frames.step, min(stop, frames.stop), frames.step):
            values = np.asarray(key.values, float)
            if after is not None and after.values is not None and frame > key.frame:
                share = (time_of(frame) - time_of(key.frame)) / (time_of(after.frame) - time_of(key.frame))
                values = values + (after.values - values) * share
            yield frame, tuple(values.tolist())
