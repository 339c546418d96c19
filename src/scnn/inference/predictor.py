"""Detection on a video, a folder of frames or any iterable of frames, with constant memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from scnn.detection.detector import Detector
from scnn.detection.tracking import track
from scnn.engine.hardware import choose_device, choose_dtype
from scnn.engine.runner import Engine, Runner
from scnn.errors import UserError
from scnn.inference.checkpoint import Checkpoint

if TYPE_CHECKING:
    from scnn.inference.sources import Prepared

Source = str | os.PathLike[str] | Iterable[Any]


class Detection(NamedTuple):
    """One frame's box: its top-left corner and size, in pixels of the frame as a player shows it."""

    frame: int
    time: float
    x: float
    y: float
    w: float
    h: float
    confidence: float


class Predictor:
    def __init__(self, detector: Detector, engine: Engine, detect_every: int = 1) -> None:
        if detect_every < 1:
            raise UserError(f"detect_every must be at least 1, not {detect_every}")
        self.detector, self.detect_every = detector, detect_every
        self.runner = Runner(detector, engine)

    def stream(self, source: Source, frame_rate: float = 30.0) -> Iterator[Detection]:
        """One detection for each frame, in order. `frame_rate` gives times to frames that have none of their own.

        An iterable yields RGB frames, as uint8 [H, W, 3] arrays or tensors or as PIL images.
        """
        return (detection for _, detection in self.stream_with_frames(source, frame_rate, keep_pixels=False))

    def stream_with_frames(
        self, source: Source, frame_rate: float = 30.0, keep_pixels: bool = True
    ) -> Iterator[tuple["Prepared", Detection]]:
        from scnn.inference import sources  # brings in PyAV and Pillow, which `import scnn` must not need

        spec, runner = self.detector.spec, self.runner
        # A live source should not wait for a batch to fill.
        batch = runner.batch if isinstance(source, str | os.PathLike) else 1
        frames = sources.prepared(sources.frames_of(source, frame_rate), spec.height, spec.width, keep_pixels)
        with closing(sources.ahead(frames)) as ready:
            found = track(
                ready, lambda frame: torch.from_numpy(frame.small), runner, runner.span, self.detect_every, batch
            )
            for index, (frame, values) in enumerate(found):
                x, y, w, h, confidence = values.tolist()
                width, height = frame.size
                box = ((x - w / 2) * width, (y - h / 2) * height, w * width, h * height)
                yield frame, Detection(index, frame.time, *box, confidence)


def load(
    checkpoint: str | os.PathLike[str],
    *,
    device: str = "auto",
    engine: str = "eager",
    precision: str = "auto",
    detect_every: int | None = None,
    cache: str | os.PathLike[str] = "outputs/cache",
    trust: bool = False,
    **changes: Any,
) -> Predictor:
    """A trained detector. `m`, `N` and `rule` may differ from those it was trained with.

    `engine="compiled"` is the fast path, which keeps its kernels under `cache`. `trust=True` lets the checkpoint
    import and call a backbone from outside the supported model libraries.
    """
    stored, place = Checkpoint.read(Path(checkpoint)), choose_device(device)
    chosen = Engine(engine, place, choose_dtype(place, precision), Path(cache))
    every = stored.run["detect_every"] if detect_every is None else detect_every
    return Predictor(stored.detector(trust=trust, **changes), chosen, every)
