"""Detect the target in each frame of some footage. Writes boxes.csv and annotated.mp4.

For task=objects it writes mot.txt and coco.json too.

usage: scnn predict checkpoint=FILE source=SOURCE [out=DIR] [key=value ...]

  source=           a video, a folder of videos or of frames, a camera (/dev/video0) or a stream (rtsp://HOST/PATH)
  out=              default: OUTPUTS/predictions/NAME
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  conf=             the least confidence of a visible target (default: the checkpoint's, chosen on validation)
  video=true        write the annotated video
  dac_xml=false     also write the DAC contest's results.xml
  frame_rate=30     gives times to a folder of frames
  max_frames=       stop after so many (default: at the end, or on Ctrl-C)
  scnn.m=, scnn.N=, scnn.rule=     run the same weights another way; scnn.m=null is per frame
  detect_every=     run on every k-th frame and interpolate the boxes
  engine=auto       compiled, or eager where there is no compiler
  precision=auto    or float32, bfloat16, int8
  device=auto  outputs=outputs
  trust=false       let the checkpoint import parts of your own

example: scnn predict checkpoint=best.ckpt source=flight.mp4 out=flight
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from omegaconf import MISSING

from scnn.cli.arguments import Arguments, RunningOptions
from scnn.cli.opening import open_predictor
from scnn.errors import UserError, require_range
from scnn.files import digest


@dataclass
class Options(RunningOptions):
    source: str = MISSING
    engine: str | None = "auto"
    video: bool = True
    dac_xml: bool = False
    frame_rate: float = 30.0
    max_frames: int | None = None


def _places(options: Options) -> dict[str, Path]:
    """Each source with the folder for its files."""
    from scnn.data.progress import console
    from scnn.inference import sources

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


def main(arguments: Arguments) -> None:
    options, _ = arguments.options(Options)
    if options.max_frames is not None:
        require_range("max_frames", options.max_frames, 1)

    from scnn.inference.recording import Recorder

    places, failures = _places(options), []
    _, predictor = open_predictor(options, arguments)
    recorder = Recorder(
        predictor, options.video, options.dac_xml, options.frame_rate, options.max_frames, options.overwrite
    )
    for source, out in places.items():
        try:
            print(recorder.record(source, out), flush=True)
        except UserError as error:  # one bad video does not stop the others
            failures.append(str(error))
    if failures:
        raise UserError("\n".join(dict.fromkeys(failures)))
