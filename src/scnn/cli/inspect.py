"""What a dataset holds, its split, every problem in it, a contact sheet, and reconstruction error against m/N.

usage: scnn inspect [key=value ...]

  data=, data.root=, data.split=   as for scnn train
  scnn.N=16         the span for the reconstruction errors
  json=false        print JSON only
  quick=false       read names and labels only: no image is checked and no figure is drawn
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  outputs=outputs   holds the index; the figures go to out= (default: OUTPUTS/inspect/NAME)

The status is 1 if a problem was found.

example: scnn inspect data=videos data.root=clips
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scnn.cli.arguments import Arguments
from scnn.errors import UserError, require_range
from scnn.publishing import published
from scnn.schemes.snippet import LONGEST_SNIPPET


@dataclass
class Options:
    json: bool = False
    quick: bool = False
    overwrite: bool = False
    outputs: str = "outputs"
    out: str | None = None


def main(arguments: Arguments) -> None:
    from scnn.experiment.composing import Composer

    options, rest = arguments.options(Options, ["data", "scnn"])
    job = Composer.of(arguments.config_dir).job(rest)
    config = job.config
    require_range("scnn.N", config.scnn.N, 2, LONGEST_SNIPPET)

    from scnn.data import splits
    from scnn.data.clip import problems_of
    from scnn.data.dataset import describe, index_of
    from scnn.data.index import check_images
    from scnn.report import inspection

    data, outputs = config.data | {"name": job.names["data"]}, Path(options.outputs).expanduser()
    index = index_of(data, outputs / "cache")
    problems, split = index.problems + ([] if options.quick else check_images(index, outputs / "cache")), None
    data["split"] = splits.resolved(index.clips, data["split"])
    try:
        split = splits.split(index.clips, data["split"]) if index.clips else None
    except UserError as error:
        problems += problems_of(error)
    about = describe(data)
    found = {"data": about["data"], "synthetic": about["synthetic"], "split_kind": about["split"]}
    found |= inspection.counts(index.clips, split) | {"problems": list(dict.fromkeys(problems)), "notes": index.notes}
    if index.clips and not options.quick:
        name = Path(data["root"]).resolve().name if data.get("root") else about["data"]
        out = Path(options.out).expanduser() if options.out else outputs / "inspect" / name
        errors = inspection.reconstruction_errors(index.clips, config.scnn.N)
        with published(out, "inspect", overwrite=options.overwrite) as scratch:
            inspection.contact_sheet(index.clips, scratch / "contact_sheet.png")
            title = name + " (synthetic)" * about["synthetic"]
            inspection.reconstruction_plot(errors, config.scnn.N, title, scratch / "figure1.png")
        found |= {"reconstruction_error": errors, "figures": str(out)}
    print(json.dumps(found, indent=1) if options.json else _in_words(found))
    if problems:
        raise UserError(f"{len(set(problems))} problem(s); the first: {problems[0]}")


def _in_words(found: dict[str, Any]) -> str:
    def listed(values: dict[Any, Any]) -> str:
        return ", ".join(f"{name} {value:,}" for name, value in values.items())

    lines = [
        f"data={found['data']}{' (synthetic)' * found['synthetic']}: {found['sequences']:,} sequences, "
        f"{found['frames']:,} frames, {found['absent']:,} without a target",
        f"Frames by category: {listed(found['categories'])}",
        *(f"Box {name.replace('_', ' ')}: {listed(values)}" for name, values in found["box_sizes"].items()),
        f"Split ({found['split_kind']}): {listed(found['split'])}",
    ]
    if "figures" in found:
        errors = {f"m={m}": error for m, error in found["reconstruction_error"].items()}
        lines += [f"Reconstruction error, % of full scale: {listed(errors)}", f"Figures: {found['figures']}"]
    lines += [f"Note: {note}" for note in found["notes"]] + [f"Problem: {problem}" for problem in found["problems"]]
    return "\n".join(lines + ["No problems found"] * (not found["problems"]))
