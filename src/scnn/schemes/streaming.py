"""From a stream of frames to snippets. Validation, evaluation and prediction all see the same ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor


class Frame(Protocol):
    @property
    def time(self) -> float: ...

    @property
    def pixels(self) -> Tensor:
        """uint8 [H, W, 3], at the detector's size."""

    @property
    def original(self) -> Any:
        """The same at the footage's own size, with an array's shape and slices. Only a scheme with views has it."""


FrameLike = TypeVar("FrameLike", bound=Frame)
Detect = Callable[[Sequence[Sequence[Any]]], Tensor]  # B snippets of n frames to their [B, n, ...] detections


class Passes(NamedTuple):
    """How a stream runs its network, at most `batch` snippets a call, and the networks of its views."""

    detect: Detect
    batch: int = 1
    views: Mapping[str, "Passes"] = {}


def stacked(snippets: Sequence[Sequence[Frame]]) -> Tensor:
    """uint8 [B, n, 3, H, W], channels last."""
    pixels = torch.stack([frame.pixels for snippet in snippets for frame in snippet])
    return pixels.unflatten(0, (len(snippets), -1)).movedim(-1, 2)


def in_snippets(frames: Iterable[FrameLike], passes: Passes, span: int) -> Iterator[tuple[FrameLike, Tensor]]:
    frames = iter(frames)
    recent: deque[FrameLike] = deque(maxlen=span)
    while chunk := list(islice(frames, span * passes.batch)):
        recent.extend(chunk)
        whole = len(chunk) - len(chunk) % span
        snippets = [chunk[start : start + span] for start in range(0, whole, span)]
        # A tail reaches back for a whole snippet and reports only its new frames. Nothing is padded.
        found = passes.detect(snippets + [list(recent)] * (whole < len(chunk))).flatten(0, 1).cpu()
        yield from zip(chunk, [*found[:whole], *found[len(found) - len(chunk) + whole :]], strict=True)
