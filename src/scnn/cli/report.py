"""Tables 1 and 2 and the accuracy-speed plots, from the finished runs under a folder.

usage: scnn report [key=value ...]

  outputs=outputs   the folder to search for result.json files
  out=              where Markdown, CSV, LaTeX and figures go (default: OUTPUTS/report)
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  tolerance=2       the loss, in points, that the frontier's recommendation may accept
  wandb.mode=auto   also online, offline or disabled; with wandb.project and wandb.entity

example: scnn report outputs=outputs
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scnn.api.arguments import Arguments
from scnn.errors import require_range
from scnn.experiment.config.schema import Wandb
from scnn.experiment.wandb_runs import log_report
from scnn.report.building import build_report


@dataclass
class Options:
    """The options of `scnn report`."""

    outputs: str = "outputs"
    out: str | None = None
    tolerance: float = 2.0
    overwrite: bool = False
    wandb: Wandb = field(default_factory=Wandb)


def main(args: Sequence[str]) -> None:
    """Run the command. Building the report prints its tables."""
    options, _ = Arguments.parse(args).options(Options)
    require_range("tolerance", options.tolerance, 0)
    outputs, out = Path(options.outputs).expanduser(), Path(options.out).expanduser() if options.out else None
    report = build_report(outputs, out, options.tolerance, options.overwrite)
    log_report(options.wandb, out or outputs, report, options.wandb.group)
