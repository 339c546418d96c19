"""Where a prediction's time goes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")


class Clock:
    """Adds up the seconds that each kind of work takes."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.start = perf_counter()

    @contextmanager
    def counting(self, name: str) -> Iterator[None]:
        """Count the time of a block under this name."""
        start = perf_counter()
        yield
        self.seconds[name] += perf_counter() - start

    def timed(self, name: str, items: Iterator[Item]) -> Iterator[Item]:
        """Yield the same items, and count the time to get them under this name."""
        while True:
            with self.counting(name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def summary(self, frames: int) -> str:
        """Say how fast it went, and how the busy time divides. Decoding and encoding run beside the rest."""
        whole, spent = perf_counter() - self.start, self.seconds
        busy = {"decoding": spent["decoding"], "network": spent["detecting"] - spent["waiting"]}
        busy["writing"] = whole - spent["detecting"] - spent["waiting for the encoder"] + spent["encoding"]
        shares = ", ".join(f"{name} {seconds / sum(busy.values()):.0%}" for name, seconds in busy.items())
        return f"{frames} frames in {whole:.1f} s, {frames / whole:.0f} frames/s ({shares})"
