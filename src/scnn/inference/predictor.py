"""Detection on a video, a folder of frames or any iterable of frames, with constant memory."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scnn.engine.engine import Engine
from scnn.engine.runner import Runner
from scnn.inference.clock import Clock
from scnn.model.detector import Detector
from scnn.schemes.skipping import require_frame_step
from scnn.tasks import Detections

if TYPE_CHECKING:
    from scnn.inference.sources import Prepared

Source = str | os.PathLike[str] | Iterable[Any]


class Predictor:
    """A trained detector with its engine. `scnn.load` makes one."""

    def __init__(self, detector: Detector, engine: Engine, detect_every: int = 1) -> None:
        require_frame_step(detect_every)
        self.detector, self.detect_every = detector, detect_every
        self.runner = Runner(detector, engine)

    @property
    def waiting_frames(self) -> int:
        """About the most frames that have been read and still wait for their detections."""
        from scnn.inference.sources import READ_AHEAD

        batches = 1 if self.detect_every == 1 else 2  # skipping fills a batch of gaps at once
        in_batches = batches * self.runner.frames_per_call * self.detect_every
        return READ_AHEAD + in_batches + self.detector.latency(self.detect_every)

    def stream(self, source: Source, frame_rate: float = 30.0) -> Iterator[Any]:
        """Yield the rows of boxes.csv in order, as named tuples. `frame_rate` gives times to frames that have none.

        A source is a video, a folder of frames, a camera's device, a stream's address or an iterable.
        An iterable yields RGB frames, as uint8 [H, W, 3] arrays or tensors or as PIL images.
        """
        from scnn.inference.sources import contents_of, is_stored

        if is_stored(source) and (videos := contents_of(Path(source))[0]):  # type: ignore[arg-type]
            warnings.warn(f"{source} is read as a folder of frames; pass {videos[0].name} by itself", stacklevel=2)
        presenter, threshold = self.detector.task.presenter, self.detector.threshold
        for number, (frame, detections) in enumerate(self.stream_with_frames(source, frame_rate)):
            yield from presenter.records(number, frame.time, detections, frame.size, threshold)

    def stream_with_frames(
        self,
        source: Source,
        frame_rate: float = 30.0,
        keep_pictures: bool = False,
        max_frames: int | None = None,
        clock: Clock | None = None,
    ) -> Iterator[tuple["Prepared", Detections]]:
        """Yield each frame with its detections. With `keep_pictures`, a frame brings its full-size picture."""
        from scnn.inference import frame_store, sources  # PyAV and Pillow, which `import scnn` must not need

        detector, every, clock = self.detector, self.detect_every, clock or Clock()
        size, store = (detector.spec.height, detector.spec.width), frame_store.FrameStore(self.runner.engine.cache)
        frames = islice(sources.frames_of(source, frame_rate), max_frames)
        scaled = sources.prepared(frames, size, every, store, detector.needs_originals, keep_pictures)
        with closing(sources.ahead(clock.timed("decoding", scaled))) as ready:
            detected = self.runner.stream(clock.timed("waiting", ready), every, is_live=not sources.is_stored(source))
            yield from clock.timed("detecting", detected)
