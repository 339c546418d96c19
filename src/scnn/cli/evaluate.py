"""Test a checkpoint on its own data or on another set, and draw the success and precision-recall plots.

usage: scnn evaluate checkpoint=FILE [key=value ...]

  data=, data.root=, data.split=   default: the data that it was trained on
  part=test         or val, train, or all, which is every frame that was not used for training or validation
  scnn.m=, scnn.N=, scnn.rule=     other sources, frames or rule for the same weights; scnn.m=null is per frame
  scheme=           sparse computes only where the frames move, with scheme.threshold= and scheme.margin=;
                    snippet computes whole frames
  detect_every=     run on every k-th frame and interpolate the boxes
  conf=             the confidence threshold for a visible target (default: the checkpoint's, chosen on validation)
  noise=0           add Gaussian noise of this many grey levels to the resized frames
  engine=           compiled or eager (default: as it was trained)
  precision=auto    or float32, bfloat16, int8
  device=auto
  trust=false       let the checkpoint import parts of your own
  json=false        print JSON only
  out=              the folder for evaluation.json and the plots (default: under OUTPUTS/evaluations)
  outputs=outputs   the folder that holds the caches
  overwrite=false   replace files in out= that scnn did not write, or that were edited since

example: scnn evaluate checkpoint=best.ckpt scnn.m=4 scnn.rule=projection
"""

import json
from collections.abc import Sequence

from scnn.api.arguments import Arguments
from scnn.api.evaluate import Options, run_evaluation
from scnn.report.summary import accuracy_lines


def main(args: Sequence[str]) -> None:
    """Run the command, and print the scores."""
    arguments = Arguments.parse(args)
    options, data_overrides = arguments.options(Options, ["data"])
    result, title, notes = run_evaluation(options, data_overrides, arguments.config_dir)
    print(json.dumps(result, indent=1) if options.json else "\n  ".join([title, *accuracy_lines(result), *notes]))
