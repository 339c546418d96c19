"""From one source to the files of its prediction."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.progress import track

from scnn.data.progress import console
from scnn.errors import UserError, without_secrets
from scnn.inference import sources, writers
from scnn.inference.clock import Clock
from scnn.inference.frame_store import fits_in_memory
from scnn.inference.predictor import Predictor
from scnn.publishing import UNFINISHED, published
from scnn.tasks.base import Opener

ROWS, VIDEO = "boxes.csv", "annotated.mp4"


@dataclass(frozen=True)
class Recorder:
    """Writes a predictor's detections to files. The fields are the options of `scnn predict`."""

    predictor: Predictor
    video: bool
    dac_xml: bool
    frame_rate: float
    max_frames: int | None
    overwrite: bool

    def record(self, source: str, out: Path) -> str:
        """Predict into the folder `out`, and return what to tell the user. A failure keeps the frames before it."""
        if sources.is_stored(source):
            if (out / VIDEO).exists() and (out / VIDEO).samefile(source):
                raise UserError(f"{source} would be overwritten by its own annotation; choose another out=")
            return self._publish(source, out, is_live=False)
        if (out / ROWS).exists() and not self.overwrite:
            raise UserError(f"{out} holds an earlier prediction; choose another out=, or pass overwrite=true")
        try:
            return self._publish(source, out, is_live=True)
        except OSError as error:  # such as a full disk
            if not (kept := sorted(map(str, (out / UNFINISHED).glob("*")))):
                raise
            raise UserError(f"{error.strerror or error}. The recording so far is in {', '.join(kept)}") from error

    def _publish(self, source: str, out: Path, is_live: bool) -> str:
        reads_again = self.video and not is_live and not self._pictures_fit(source)
        clock = Clock()
        openers = self._openers(source, is_live, reads_again, clock)

        def files_in(folder: Path) -> str:
            return ", ".join(str(folder / name) for name in openers)

        with published(out, "predict", list(openers), self.overwrite, wait=False, unique=is_live) as scratch:
            if is_live:
                name = without_secrets(source).strip()
                console.print(f"Reading {name} until Ctrl-C. Until then it is in {files_in(scratch)}")
            frames, failure = self._write(source, openers, scratch, clock, keep_pictures=self.video and not reads_again)
            if failure is not None and not frames:
                for path in scratch.iterdir():  # nothing worth keeping
                    path.unlink()
                raise failure
            if is_live and isinstance(failure, KeyboardInterrupt):  # its usual end
                failure = None
            if failure is not None and (out / ROWS).exists():  # a part must not replace an earlier whole
                out /= "partial"
                with published(out, "predict", overwrite=self.overwrite, unique=is_live) as place:
                    for path in scratch.iterdir():
                        path.replace(place / path.name)
        if failure is None:
            return f"{clock.summary(frames)}: {files_in(out)}"
        kept = f"The {frames} frames before it are in {files_in(out)}"
        if isinstance(failure, KeyboardInterrupt):
            console.print(f"Stopped. {kept}")
            raise failure
        raise UserError(f"{failure}. {kept}") from failure

    def _pictures_fit(self, source: str) -> bool:
        """Tell whether a file's frames can wait in memory for their detections. Otherwise it is decoded again."""
        width, height = next(sources.frames_of(source, self.frame_rate)).size
        picture_bytes = width * height * 3 // 2
        original_bytes = width * height * 3 if self.predictor.detector.needs_originals else 0
        return fits_in_memory(self.predictor.waiting_frames * (picture_bytes + original_bytes), picture_bytes)

    def _openers(self, source: str, is_live: bool, reads_again: bool, clock: Clock) -> dict[str, Opener]:
        presenter, threshold = self.predictor.detector.task.presenter, self.predictor.detector.threshold
        openers: dict[str, Opener] = {
            ROWS: partial(writers.boxes_csv, columns=presenter.record._fields),
            **presenter.files(),
        }
        if self.video:
            again = sources.frames_of(source, self.frame_rate) if reads_again else None
            openers[VIDEO] = partial(
                writers.annotated_video,
                presenter=presenter,
                threshold=threshold,
                is_recording=is_live,
                second_reading=again,
                clock=clock,
            )
        if self.dac_xml:
            if not presenter.one_box_per_frame:
                raise UserError("dac_xml=true holds one box for each frame, which this detector does not give")
            openers["results.xml"] = partial(writers.dac_xml, images=[] if is_live else sources.images_in(Path(source)))
        return openers

    def _write(
        self, source: str, openers: dict[str, Opener], folder: Path, clock: Clock, keep_pictures: bool
    ) -> tuple[int, BaseException | None]:
        """Return the count of frames written, and what ended the source early, if anything did."""
        detector, count = self.predictor.detector, 0
        detected = self.predictor.stream_with_frames(source, self.frame_rate, keep_pictures, self.max_frames, clock)
        total = self.max_frames or (sources.expected_frames(Path(source)) if sources.is_stored(source) else None)
        with ExitStack() as stack:
            opened = [stack.enter_context(opener(folder / name)) for name, opener in openers.items()]
            try:
                for frame, detections in track(
                    detected, "Detecting", total, console=console, disable=not console.is_terminal
                ):
                    rows = detector.task.presenter.records(
                        count, frame.time, detections, frame.size, detector.threshold
                    )
                    for write in opened:
                        write(frame, detections, rows)
                    count += 1
            except (UserError, KeyboardInterrupt) as error:
                return count, error
        return count, None
