"""Detect the target in each frame of a video or a folder of frames. Writes boxes.csv and annotated.mp4.

For task=objects it writes mot.txt and coco.json too.

usage: scnn predict checkpoint=FILE source=VIDEO_OR_FOLDER [out=DIR] [key=value ...]

  out=              default: OUTPUTS/predictions/NAME
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  conf=             the least confidence of a visible target (default: the checkpoint's, chosen on validation)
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
from functools import partial
from pathlib import Path

from omegaconf import MISSING

from scnn.cli.arguments import Arguments, RunningOptions
from scnn.cli.opening import open_predictor
from scnn.errors import UserError
from scnn.files import digest
from scnn.publishing import published
from scnn.tasks.base import Opener


@dataclass
class Options(RunningOptions):
    source: str = MISSING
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
    if (out / "annotated.mp4").exists() and (out / "annotated.mp4").samefile(source):
        raise UserError(f"{source} would be overwritten by its own annotation; choose another out=")
    _, predictor = open_predictor(options, arguments)
    task, count, failure = predictor.detector.task, 0, None
    if options.dac_xml and "objects" in task.labels:
        raise UserError("dac_xml=true holds one box for each frame, and this detector finds any number")
    wanted: dict[str, Opener] = {"boxes.csv": partial(writers.boxes_csv, fields=task.fields)} | task.prediction_files()
    wanted |= {"annotated.mp4": partial(writers.annotated_video, task=task)} if options.video else {}
    wanted |= {"results.xml": partial(writers.dac_xml, images=images)} if options.dac_xml else {}
    with published(out, "predict", list(wanted), options.overwrite, wait=False) as scratch:
        found = predictor.stream_with_frames(source, options.frame_rate, keep_pixels=options.video)
        with ExitStack() as stack:
            opened = [stack.enter_context(opener(scratch / name)) for name, opener in wanted.items()]
            total = sources.expected_frames(source)
            try:
                for frame, detection in track(
                    found, "Detecting", total, console=console, disable=not console.is_terminal
                ):
                    for write in opened:
                        write(frame, detection, task.records(count, frame.time, detection, frame.size))
                    count += 1
            except (UserError, KeyboardInterrupt) as error:
                if not count:
                    raise
                failure = error
        if failure is not None and (out / "boxes.csv").exists():  # a part must not replace an earlier whole
            out /= "partial"
            with published(out, "predict", overwrite=options.overwrite) as place:
                for path in scratch.iterdir():
                    path.replace(place / path.name)
    kept = f"The rows of the {count} frames before it are in {out / 'boxes.csv'}"
    if isinstance(failure, KeyboardInterrupt):
        console.print(f"Stopped. {kept}")
        raise failure
    if failure is not None:
        raise UserError(f"{failure}. {kept}") from failure
    print(f"{count} frames: {', '.join(str(out / name) for name in wanted)}")
