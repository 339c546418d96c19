"""Agreement against speed for each way to share work between frames, on a video without labels.

usage: scnn compare source=VIDEO (checkpoint=FILE | model=FILE.yaml) [key=value ...]

It tries computing only where frames move, SCNNs, frame skipping and their combinations against the model on every
frame. It prints a table, writes comparison.csv and frontier.png, and ends with the line to use.

  source=           a video or a folder of frames
  model=            a YAML file with a _target_, and perhaps preprocess, postprocess and weights_file. It runs the code
                    that it names
  width=, height=   scale the frames for a model; one of them keeps the aspect ratio (default: the video's size)
  part=             the model's module whose convolutions are shared (default: the one that the frames enter)
  samples=6         stretches of 64 frames, spread over the video
  conf=             the confidence from which a box counts (default: the checkpoint's, or 0.5)
  least_agreement=95   that the advised method must reach
  precision=        auto, float32 or bfloat16. By default, model= keeps the dtype of its input, and checkpoint=
                    uses auto, which is bfloat16 where the fast path has it
  out=              default: OUTPUTS/comparisons/NAME
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  engine=auto  device=auto  outputs=outputs
  trust=false       let the checkpoint import parts of your own

example: scnn compare checkpoint=best.ckpt source=street.mp4
"""

from collections.abc import Sequence
from pathlib import Path

from scnn.api.arguments import Arguments
from scnn.api.compare import FIGURE, TABLE, Options, run_comparison, subject_named
from scnn.files import digest
from scnn.report.agreement import agreement_table
from scnn.report.table import show


def main(args: Sequence[str]) -> None:
    """Run the command, and print its table and its advice."""
    arguments = Arguments.parse(args)
    options, _ = arguments.options(Options)
    compared = subject_named(options, arguments.config_dir)
    if options.out is None:
        source, subject = (Path(str(path)).resolve() for path in (options.source, options.model or options.checkpoint))
        options.out = str(Path(options.outputs, "comparisons", f"{source.stem}-{digest([source, subject])[:6]}"))
    rows = run_comparison(options, compared)
    show(agreement_table(rows))
    print(f"\n{TABLE} and {FIGURE} are in {options.out}\n{rows.attrs['advice']}")
