"""What a dataset holds, its split, every problem in it, and the command that suits it.

usage: scnn inspect [key=value ...]

  data=, data.root=, data.split=, data.label=, data.id=, data.predictions=, size=   as for scnn train
  labels_out=       write all the labels as they were read to this CSV file
  scnn.N=16         the snippet length for the reconstruction errors
  json=false        print JSON only
  quick=false       check no image and draw no figure
  overwrite=false   replace files that scnn did not write, or that were edited since
  outputs=outputs   holds the index; the figures go to out= (default: OUTPUTS/inspect/NAME)

The status is 1 if a problem was found.

example: scnn inspect data=videos data.root=clips
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from scnn.api.arguments import Arguments
from scnn.api.inspect import Options, run_inspection
from scnn.errors import UserError


def main(args: Sequence[str]) -> None:
    """Run the command, and print the findings."""
    arguments = Arguments.parse(args)
    options, overrides = arguments.options(Options, ["data", "scnn", "size"])
    findings = run_inspection(options, overrides, arguments.config_dir)
    print(json.dumps(findings, indent=1) if options.json else "\n".join(_lines(findings)))
    if problems := findings["problems"]:
        raise UserError(f"{len(problems)} problem(s); the first: {problems[0]}")


def _listed(values: dict[Any, Any], name: str = "{}") -> str:
    return ", ".join(f"{name.format(key)} {value:,}" for key, value in values.items())


def _lines(findings: dict[str, Any]) -> Iterator[str]:
    synthetic = " (synthetic)" if findings["synthetic"] else ""
    counts = "{sequences:,} sequences, {frames:,} frames, {absent:,} without a target, {unlabelled:,} unlabelled"
    kinds = [kind for kind in ("boxes", "points", "classes") if findings[kind]] or ["boxes"]
    labels = ", ".join(f"{findings[kind]:,} {kind}" for kind in kinds)
    yield f"data={findings['data']}{synthetic}: {counts.format(**findings)}; {labels}"
    yield f"Frames by category: {_listed(findings['categories'])}"
    for name, values in findings["box_sizes"].items():
        yield f"Box {name.replace('_', ' ')}: {_listed(values)}"
    yield f"Split ({findings['split_kind']}): {_listed(findings['split'])}"
    if target := findings.get("target_at_input"):
        yield "At the input of {}x{} px, the median target is {:g} by {:g} px".format(*findings["input"], *target)
    if findings.get("skipping"):
        yield f"The best hit rate that skipping frames allows: {_listed(findings['skipping'], 'every {}:')}"
    if (share := findings.get("moving_camera")) is not None:
        verdict = "moves" if share >= 0.5 else "is fixed"
        yield f"The camera {verdict} in {max(share, 1 - share):.0%} of the sampled clips"
        yield f"scheme=sparse would compute about {findings['moving_cells']:.0f}% of each frame"
    if "figures" in findings:
        yield f"Reconstruction error, % of full scale: {_listed(findings['reconstruction_error'], 'm={}')}"
        yield f"Figures: {findings['figures']}"
    for heading, key in (("Note", "notes"), ("Problem", "problems"), ("Warning", "warnings")):
        yield from (f"{heading}: {text}" for text in findings[key])
    if not findings["problems"] and not findings["warnings"]:
        yield "No problems found"
    if "command" in findings:
        yield f"{findings['footage']}. To measure the alternatives, train with experiment=frontier instead"
        yield f"Train with: {findings['command']}"
