"""Encoding the annotated video beside the detector."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from scnn.inference.clock import Clock
from scnn.video.encoding import WritePicture

WAITING_BYTES = 25_000_000  # of pictures that are not yet encoded


@contextmanager
def behind(encode: WritePicture, clock: Clock) -> Iterator[WritePicture]:
    """Yield a function that has another thread encode, a bounded way behind. An error arrives later, or at the end."""
    pending = deque[Future[None]]()

    def timed(picture: np.ndarray, time: float) -> None:
        with clock.counting("encoding"):
            encode(picture, time)

    def write(picture: np.ndarray, time: float) -> None:
        pending.append(thread.submit(timed, picture, time))
        with clock.counting("waiting for the encoder"):
            while pending and (pending[0].done() or len(pending) * picture.nbytes > WAITING_BYTES):
                pending.popleft().result()

    with ThreadPoolExecutor(1) as thread:
        yield write
        for future in pending:
            future.result()
