"""Test a checkpoint on its own data or on another set, and draw the success and precision-recall plots.

usage: scnn evaluate checkpoint=FILE [key=value ...]

  data=, data.root=, data.split=   default: the data that it was trained on
  part=test         or val, train, or all: every frame that it saw neither in training nor in validation
  scnn.m=, scnn.N=, scnn.rule=     run the same weights another way; scnn.m=null is per frame
  detect_every=     run on every k-th frame and interpolate the boxes
  conf=             the least confidence of a visible target (default: the checkpoint's, chosen on validation)
  noise=0           add Gaussian noise of this many grey levels to the resized frames
  engine=           compiled or eager (default: as it was trained)
  precision=auto    or float32, bfloat16, int8
  device=auto
  trust=false       let the checkpoint import parts of your own
  json=false        print JSON only
  outputs=outputs   holds the caches; evaluation.json and the plots go to out= (default: under OUTPUTS/evaluations)
  overwrite=false   replace files in out= that scnn did not write, or that were edited since

example: scnn evaluate checkpoint=best.ckpt scnn.m=4 scnn.rule=projection
"""

import json
from collections.abc import Sequence

from scnn.api.arguments import Arguments
from scnn.api.evaluate import Options, run_evaluation
from scnn.report.summary import accuracy_lines


def main(words: Sequence[str]) -> None:
    """Run the command, and print the scores."""
    arguments = Arguments.parse(words)
    options, data_overrides = arguments.options(Options, ["data"])
    result, title, notes = run_evaluation(options, data_overrides, arguments.config_dir)
    print(json.dumps(result, indent=1) if options.json else "\n  ".join([title, *accuracy_lines(result), *notes]))
