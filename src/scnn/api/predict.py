"""Predicting on a video, a folder or a live source."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from omegaconf import MISSING

from scnn.api.arguments import Arguments, RunningOptions
from scnn.api.load import ensure_calibrated
from scnn.data.progress import console
from scnn.errors import UserError, require_range
from scnn.files import digest
from scnn.inference import sources
from scnn.inference.predictor import Predictor
from scnn.inference.recording import Recorder


@dataclass
class Options(RunningOptions):
    """The options of `scnn predict`."""

    source: str = MISSING
    engine: str | None = "auto"
    video: bool = True
    dac_xml: bool = False
    frame_rate: float = 30.0
    max_frames: int | None = None


def _places(options: Options) -> dict[str, Path]:
    """Map each source to the folder for its files."""
    usual, given = Path(options.outputs).expanduser() / "predictions", options.out and Path(options.out).expanduser()
    if not sources.is_stored(options.source):
        return {options.source: given or usual / f"live-{datetime.now():%Y%m%d-%H%M%S}"}
    source = Path(options.source).expanduser()
    out = given or usual / f"{source.resolve().stem}-{digest(source.resolve())[:6]}"
    videos, images = sources.contents_of(source)
    # A folder named as the video would collide with it under out=SOURCE.
    places = {str(video): out / f"{video.stem}-{video.suffix[1:]}" for video in videos}
    if not videos or len(images) > len(videos):
        sources.images_in(source)  # a missing source is named before the detector is loaded
        return {str(source): out} | places
    if images:
        console.print(f"Note: {source}: {len(images)} images beside the videos are left out, such as {images[0]}")
    return places


def run_prediction(arguments: Arguments) -> Iterator[str]:
    """Write each source's files, and yield a line about them. One bad video does not stop the others."""
    options, _ = arguments.options(Options)
    if options.max_frames is not None:
        require_range("max_frames", options.max_frames, 1)
    places, failures = _places(options), []
    stored, detector = options.open_detector(arguments.config_dir, options.conf)
    engine = options.make_engine(stored.run["engine"])
    ensure_calibrated(detector, stored, engine)
    predictor = Predictor(detector, engine, options.frame_step(stored))
    recorder = Recorder(
        predictor, options.video, options.dac_xml, options.frame_rate, options.max_frames, options.overwrite
    )
    for source, out in places.items():
        try:
            yield recorder.record(source, out)
        except UserError as error:
            failures.append(str(error))
    if failures:
        raise UserError("\n".join(dict.fromkeys(failures)))
