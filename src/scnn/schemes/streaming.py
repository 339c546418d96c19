"""From a stream of frames to snippets. Validation, evaluation and prediction all see the same ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from scnn.tasks.detections import Detections


class Frame(Protocol):
    """What a scheme may ask of a frame."""

    @property
    def time(self) -> float:
        """Seconds since the clip's start."""

    @property
    def pixels(self) -> Tensor:
        """The frame as uint8 [H, W, 3], at the detector's size."""

    @property
    def original(self) -> Any:
        """The frame at the footage's size, with an array's shape and slices. Only a scheme with views has it."""


FrameLike = TypeVar("FrameLike", bound=Frame)
Snippets = Sequence[Sequence[Any]]  # B lists of n frames


class Passes(NamedTuple):
    """How a stream runs its network, and the networks of its views."""

    detect: Callable[[Snippets], Detections]  # gives the detections [B * n, ...] of all their frames, on the CPU
    batch: int = 1  # the most snippets for one call
    views: Mapping[str, "Passes"] = {}


def stacked(snippets: Snippets) -> Tensor:
    """Stack the frames' pixels as uint8 [B, n, 3, H, W], with the colours last in memory."""
    pixels = torch.stack([frame.pixels for snippet in snippets for frame in snippet])
    return pixels.unflatten(0, (len(snippets), -1)).movedim(-1, 2)


def in_snippets(frames: Iterable[FrameLike], passes: Passes, span: int) -> Iterator[tuple[FrameLike, Detections]]:
    """Detect on one snippet of `span` frames after the other, and yield each frame once.

    Nothing is padded: a tail reaches back for a whole snippet, and reports only its new frames.
    """
    frames = iter(frames)
    recent: deque[FrameLike] = deque(maxlen=span)
    while chunk := list(islice(frames, span * passes.batch)):
        recent.extend(chunk)
        tail = len(chunk) % span
        snippets = [chunk[start : start + span] for start in range(0, len(chunk) - tail, span)]
        if tail:
            snippets.append(list(recent))
        detections = list(passes.detect(snippets))
        if tail:
            del detections[-len(recent) : -tail]
        yield from zip(chunk, detections, strict=True)
