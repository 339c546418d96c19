"""Where a prediction's time goes."""

from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")


class Clock:
    """Adds up the seconds that iterators take to give their items."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.start = perf_counter()

    def timed(self, name: str, items: Iterator[Item]) -> Iterator[Item]:
        """Yield the same items, and count the time to get them under this name."""
        while True:
            start = perf_counter()
            item = next(items, None)
            self.seconds[name] += perf_counter() - start
            if item is None:
                return
            yield item

    def summary(self, frames: int) -> str:
        """Say how fast it went, and how the busy time divides. Decoding runs beside the network and the writing."""
        whole, spent = perf_counter() - self.start, self.seconds
        busy = {"decoding": spent["decoding"], "network": spent["detecting"] - spent["waiting"]}
        busy["writing"] = whole - spent["detecting"]
        shares = ", ".join(f"{name} {seconds / sum(busy.values()):.0%}" for name, seconds in busy.items())
        return f"{frames} frames in {whole:.1f} s, {frames / whole:.0f} frames/s ({shares})"
