"""Detect the target in each frame of a video or a folder of frames. Writes boxes.csv and annotated.mp4.

usage: scnn predict checkpoint=FILE source=VIDEO_OR_FOLDER [out=DIR] [key=value ...]

  out=              default: OUTPUTS/predictions/NAME
  overwrite=false   replace a boxes.csv in out= that scnn did not write, or that was edited since
  video=true        write the annotated video
  dac_xml=false     also write the DAC contest's results.xml
  frame_rate=30     gives times to a folder of frames
  scnn.m=, scnn.N=, scnn.rule=     run the same weights another way; scnn.m=null is per frame
  detect_every=     run on every k-th frame and interpolate the boxes
  engine=           compiled or eager (default: as it was trained)
  device=auto  precision=auto  outputs=outputs
  trust=false       let the checkpoint import parts of your own

example: scnn predict checkpoint=best.ckpt source=flight.mp4 out=flight
"""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from omegaconf import MISSING

from scnn.cli.arguments import Arguments, RunningOptions
from scnn.cli.opening import open_predictor
from scnn.errors import UserError
from scnn.files import content_digest, digest, write_text


@dataclass
class Options(RunningOptions):
    source: str = MISSING
    overwrite: bool = False
    video: bool = True
    dac_xml: bool = False
    frame_rate: float = 30.0


def main(arguments: Arguments) -> None:
    options, _ = arguments.options(Options)

    from rich.progress import track

    from scnn.data.progress import console
    from scnn.inference import sources, writers

    source = Path(options.source).expanduser()
    images = sources.images_in(source)
    default = Path(options.outputs) / "predictions" / f"{source.resolve().stem}-{digest(source.resolve())[:6]}"
    out = Path(options.out or default).expanduser()
    boxes, video, seal = out / "boxes.csv", out / "annotated.mp4", out / ".boxes.digest"
    if options.video and video.exists() and video.samefile(source):
        raise UserError(f"{source} would be overwritten by its own annotation; choose another out=")
    # A boxes.csv is also a label file, and may hold hours of corrections.
    if boxes.exists() and not options.overwrite and not (seal.exists() and seal.read_text() == content_digest(boxes)):
        raise UserError(f"{boxes} was edited, or is not from scnn; choose another out=, or pass overwrite=true")
    _, predictor = open_predictor(options, arguments)
    task = predictor.detector.task
    found = predictor.stream_with_frames(source, options.frame_rate, keep_pixels=options.video)
    found = chain([next(found)], found)  # an unreadable source must not cost an earlier run its files
    out.mkdir(parents=True, exist_ok=True)
    count = 0
    try:
        with ExitStack() as stack:
            wanted = [writers.boxes_csv(boxes)]
            wanted += [writers.annotated_video(video, task)] if options.video else []
            wanted += [writers.dac_xml(out / "results.xml", images)] if options.dac_xml else []
            opened = [stack.enter_context(writer) for writer in wanted]
            total = sources.expected_frames(source)
            for frame, detection in track(found, "Detecting", total, console=console, disable=not console.is_terminal):
                for write in opened:
                    write(frame, detection, task.records(count, frame.time, detection, frame.size))
                count += 1
    except UserError as error:
        raise UserError(f"{error}. The {count} rows before it are in {boxes}") from error
    finally:
        if boxes.is_file():
            write_text(seal, content_digest(boxes))
    print(f"{count} frames: {boxes}" + f", {video}" * options.video)
