"""Timing calls against each other: in one process, in turn, after warm-up."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from scnn.model.detector import Forward

SAMPLE_SECONDS = 0.1
FINALISTS = 3


@dataclass(eq=False)
class Candidate:
    """One way to get the detections of `frames` frames, with the seconds that it has taken so far."""

    name: str
    call: Callable[[], Any]
    frames: int
    device: torch.device
    pipeline: Forward | None = None  # if the call is one forward pass
    seconds: list[float] = field(default_factory=list)

    def warmed_up(self) -> "Candidate":
        """Run it once, take a first estimate of its time, and return it."""
        self.call()
        self.sample()
        self.sample()
        return self

    def sample(self) -> None:
        """Time it once more, over enough calls for the clock to be exact."""
        repeats = max(1, round(SAMPLE_SECONDS / self.seconds[-1])) if self.seconds else 1
        self._wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self.call()
        self._wait()
        self.seconds.append((time.perf_counter() - start) / repeats)

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    @property
    def median(self) -> float:
        """The seconds of a call."""
        return statistics.median(self.seconds)

    @property
    def fps(self) -> float:
        """Its frames a second."""
        return self.frames / self.median

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return (high - low) / self.median


def race(candidates: Iterable[Candidate], rounds: int) -> None:
    """Time the candidates in turn, so that a change in the machine's speed hits them all. Only these times are kept."""
    distinct = list(dict.fromkeys(candidates))
    for _ in range(rounds):
        for candidate in distinct:
            candidate.sample()
    for candidate in distinct:
        del candidate.seconds[:-rounds]


def finalists(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the few candidates with the best time for a frame so far, the best first."""
    return sorted(candidates, key=lambda candidate: min(candidate.seconds) / candidate.frames)[:FINALISTS]


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Race the finalists briefly, and return them with the fastest first."""
    if len(leaders := finalists(candidates)) > 1:
        race(leaders, 2)
    return finalists(leaders)


def fastest(candidates: Sequence[Candidate]) -> Candidate:
    """Return the winner of a brief race."""
    return ranked(candidates)[0]
