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
from scnn.inference.predictor import Predictor
from scnn.publishing import UNFINISHED, published
from scnn.tasks.base import Opener


@dataclass(frozen=True)
class Recorder:
    predictor: Predictor
    video: bool
    dac_xml: bool
    frame_rate: float
    max_frames: int | None
    overwrite: bool

    def _writers(self, source: str) -> dict[str, Opener]:
        task, stored = self.predictor.detector.task, sources.is_stored(source)
        if self.dac_xml and "objects" in task.labels:
            raise UserError("dac_xml=true holds one box for each frame, and this detector finds any number")
        wanted: dict[str, Opener] = {"boxes.csv": partial(writers.boxes_csv, fields=task.fields)}
        wanted |= task.prediction_files()
        if self.video:  # reading a file twice spares holding its full-size frames until their detections come
            again = sources.frames_of(source, self.frame_rate) if stored else None
            wanted["annotated.mp4"] = partial(writers.annotated_video, task=task, again=again, live=not stored)
        if self.dac_xml:
            wanted["results.xml"] = partial(writers.dac_xml, images=sources.images_in(Path(source)) if stored else [])
        return wanted

    def record(self, source: str, out: Path) -> str:
        """Returns what to tell the user. After a failure, the frames before it are kept."""
        try:
            return self._record(source, out)
        except OSError as error:  # such as a full disk
            if sources.is_stored(source) or not (kept := sorted(map(str, (out / UNFINISHED).glob("*")))):
                raise
            raise UserError(f"{error.strerror or error}. The recording so far is in {', '.join(kept)}") from error

    def _record(self, source: str, out: Path) -> str:
        live, wanted, count, failure = not sources.is_stored(source), self._writers(source), 0, None
        if not live and (out / "annotated.mp4").exists() and (out / "annotated.mp4").samefile(source):
            raise UserError(f"{source} would be overwritten by its own annotation; choose another out=")
        if live and (out / "boxes.csv").exists() and not self.overwrite:  # a recording cannot be made again
            raise UserError(f"{out} holds an earlier prediction; choose another out=, or pass overwrite=true")
        with published(out, "predict", list(wanted), self.overwrite, wait=False, unique=live) as scratch:
            if live:
                growing = ", ".join(str(scratch / name) for name in wanted)
                console.print(f"Reading {without_secrets(source).strip()} until Ctrl-C. Until then it is in {growing}")
            task, clock = self.predictor.detector.task, Clock()
            found = self.predictor.stream_with_frames(
                source, self.frame_rate, live and self.video, self.max_frames, clock
            )
            total = self.max_frames or (None if live else sources.expected_frames(Path(source)))
            with ExitStack() as stack:
                opened = [stack.enter_context(opener(scratch / name)) for name, opener in wanted.items()]
                try:
                    for frame, detection in track(
                        found, "Detecting", total, console=console, disable=not console.is_terminal
                    ):
                        records = task.records(count, frame.time, detection, frame.size)
                        for write in opened:
                            write(frame, detection, records)
                        count += 1
                except (UserError, KeyboardInterrupt) as error:
                    if not count:
                        stack.close()
                        for path in scratch.iterdir():  # nothing worth keeping
                            path.unlink()
                        raise
                    failure = None if live and isinstance(error, KeyboardInterrupt) else error
            if failure is not None and (out / "boxes.csv").exists():  # a part must not replace an earlier whole
                out /= "partial"
                with published(out, "predict", overwrite=self.overwrite, unique=live) as place:
                    for path in scratch.iterdir():
                        path.replace(place / path.name)
        kept = f"The {count} frames before it are in {', '.join(str(out / name) for name in wanted)}"
        if isinstance(failure, KeyboardInterrupt):
            console.print(f"Stopped. {kept}")
            raise failure
        if failure is not None:
            raise UserError(f"{failure}. {kept}") from failure
        return f"{clock.summary(count)}: {', '.join(str(out / name) for name in wanted)}"
