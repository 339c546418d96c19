"""Detecting on every k-th frame and the last, and interpolating between. It wraps any scheme's stream."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from scnn.errors import UserError, require_range
from scnn.schemes.cuts import first_after_cut
from scnn.schemes.streaming import FrameLike


def skipping(
    frames: Iterable[FrameLike],
    stream: Callable[[Iterable[FrameLike]], Iterator[tuple[FrameLike, Tensor]]],
    interpolate: Callable[[Tensor, Tensor, Tensor], Tensor],
    every: int,
    cuts: bool = True,
) -> Iterator[tuple[FrameLike, Tensor]]:
    """If the source breaks off, the frames before the break are still detected, and its error is raised after them."""
    require_range("detect_every", every, 1, 4096)
    failure: list[UserError] = []
    gaps: deque[list[FrameLike]] = deque()  # the frames skipped before each key frame that awaits its detection

    def keys() -> Iterator[FrameLike]:
        skipped: list[FrameLike] = []
        try:
            for index, frame in enumerate(frames):
                if index % every:
                    skipped.append(frame)
                    continue
                gaps.append(skipped)
                skipped = []
                yield frame
        except UserError as error:
            failure.append(error)
        if skipped:
            gaps.append(skipped[:-1])
            yield skipped[-1]

    previous = None
    for key, detection in stream(keys()):
        if (skipped := gaps.popleft()) and previous is not None:
            if cuts and (cut := first_after_cut([previous[0], *skipped, key])):  # each side keeps its own scene's
                between = [previous[1]] * (cut - 1) + [detection] * (len(skipped) + 1 - cut)
            else:
                elapsed = torch.tensor([frame.time - previous[0].time for frame in skipped])
                between = list(interpolate(previous[1], detection, elapsed / max(key.time - previous[0].time, 1e-9)))
            yield from zip(skipped, between, strict=True)
        yield (previous := (key, detection))
    if failure:
        raise failure[0]
