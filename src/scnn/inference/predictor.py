"""Detection on a video, a folder of frames or any iterable of frames, with constant memory."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from scnn.engine.runner import Engine, Runner
from scnn.errors import require_range
from scnn.inference.clock import Clock
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector

if TYPE_CHECKING:
    from scnn.inference.sources import Prepared

Source = str | os.PathLike[str] | Iterable[Any]


class Predictor:
    def __init__(self, detector: Detector, engine: Engine, detect_every: int = 1) -> None:
        require_range("detect_every", detect_every, 1, 4096)
        self.detector, self.detect_every = detector, detect_every
        self.runner = Runner(detector, engine)

    def stream(self, source: Source, frame_rate: float = 30.0) -> Iterator[Any]:
        """Each frame's detection, in order. `frame_rate` gives times to frames that have none of their own.

        A source is a video, a folder of frames, a camera's device, a stream's address or an iterable.
        An iterable yields RGB frames, as uint8 [H, W, 3] arrays or tensors or as PIL images.
        """
        from scnn.inference.sources import contents_of, is_stored

        if is_stored(source) and (videos := contents_of(Path(source))[0]):  # type: ignore[arg-type]
            warnings.warn(f"{source} is read as a folder of frames; pass {videos[0].name} by itself", stacklevel=2)
        for index, (frame, detection) in enumerate(self.stream_with_frames(source, frame_rate)):
            yield from self.detector.task.records(index, frame.time, detection, frame.size)

    def stream_with_frames(
        self,
        source: Source,
        frame_rate: float = 30.0,
        keep_pixels: bool = False,
        max_frames: int | None = None,
        clock: Clock | None = None,
    ) -> Iterator[tuple["Prepared", Tensor]]:
        from scnn.inference import keeping, sources  # bring in PyAV and Pillow, which `import scnn` must not need

        detector, clock, keeper = self.detector, clock or Clock(), keeping.Keeper(self.runner.engine.cache)
        # A live source should not wait for a batch to fill.
        passes = self.runner.passes(None if sources.is_stored(source) else 1)
        size, read = (
            (detector.spec.height, detector.spec.width),
            islice(sources.frames_of(source, frame_rate), max_frames),
        )
        frames = sources.prepared(read, size, self.detect_every, keeper, bool(detector.views), keep_pixels)
        with closing(sources.ahead(clock.timed("decoding", frames))) as ready:
            yield from clock.timed(
                "detecting", detector.stream(clock.timed("waiting", ready), passes, self.detect_every)
            )


def load(
    checkpoint: str | os.PathLike[str],
    *,
    device: str = "auto",
    engine: str = "eager",
    precision: str = "auto",
    detect_every: int | None = None,
    conf: float | None = None,
    cache: str | os.PathLike[str] = "outputs/cache",
    trust: bool = False,
    **changes: Any,
) -> Predictor:
    """A trained detector. `m`, `N` and `rule` may differ from those it was trained with.

    `engine="compiled"` is the fast path, which keeps its kernels under `cache`. `trust=True` lets the checkpoint
    import and call parts from outside scnn and the supported model libraries.
    """
    stored = Checkpoint.read(Path(checkpoint), trust)
    every = stored.run["detect_every"] if detect_every is None else detect_every
    return Predictor(
        stored.detector(conf=conf, **changes), Engine.choose(engine, device, precision, Path(cache)), every
    )
