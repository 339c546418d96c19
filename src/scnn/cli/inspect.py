"""What a dataset holds, its split, every problem in it, and the command that suits it.

usage: scnn inspect [key=value ...]

  data=, data.root=, data.split=, data.label=, data.id=, data.predictions=, size=   as for scnn train
  labels_out=       write all the labels as they were read to this CSV file
  scnn.N=16         the span for the reconstruction errors
  json=false        print JSON only
  quick=false       check no image and draw no figure
  overwrite=false   replace files that scnn did not write, or that were edited since
  outputs=outputs   holds the index; the figures go to out= (default: OUTPUTS/inspect/NAME)

The status is 1 if a problem was found.

example: scnn inspect data=videos data.root=clips
"""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scnn.cli.arguments import Arguments
from scnn.errors import UserError, require_range
from scnn.experiment.overrides import escaped, key_of, merged, quoted, value_of
from scnn.files import write_text
from scnn.publishing import published
from scnn.schemes.snippet import LONGEST_SNIPPET


@dataclass
class Options:
    json: bool = False
    quick: bool = False
    overwrite: bool = False
    outputs: str = "outputs"
    out: str | None = None
    labels_out: str | None = None


def main(arguments: Arguments) -> None:
    from scnn.experiment.composing import Composer

    options, rest = arguments.options(Options, ["data", "scnn", "size"])
    composer = Composer.of(arguments.config_dir)
    job = composer.job(merged(rest, composer.chosen_task([*rest, f"outputs={quoted(escaped(options.outputs))}"])))
    config = job.config
    require_range("scnn.N", config.scnn.N, 2, LONGEST_SNIPPET)

    from scnn.data import splits
    from scnn.data.camera import moving_share
    from scnn.data.clip import problems_of
    from scnn.data.dataset import describe, index_of
    from scnn.data.index import check_images
    from scnn.experiment.parts import input_size
    from scnn.report import advice, inspection
    from scnn.spreadsheets import csv_text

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
    found["warnings"] = index.obstacles(("objects", "box") if index.kind == "objects" else ("point", "box"))
    if options.labels_out:
        path = Path(options.labels_out)
        with published(path.parent, f"inspect {path.name}", overwrite=options.overwrite) as scratch:
            write_text(scratch / path.name, csv_text(inspection.labels_table(index.clips)))
    if index.clips:
        height, width = input_size(config.size, [clip.size for clip in index.clips])
        found |= {"input": [width, height], "target_at_input": advice.target_at_input(index.clips, height, width)}
        found["skipping"] = advice.skipping_scores(index.clips)
        found["warnings"] += advice.small_target_warnings(found["target_at_input"], height, width)
        found["moving_camera"] = moving_share(index.clips)
        found["footage"], overrides = advice.advise(
            index, found["skipping"], found["moving_camera"] >= 0.5, height, width
        )
        given = [f"{key_of(item)}={value_of(item)}" for item in rest]
        found["command"] = shlex.join(["scnn", "train", *merged(given, overrides)])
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
        f"{found['frames']:,} frames, {found['absent']:,} without a target, {found['unlabelled']:,} unlabelled; "
        f"{found['boxes']:,} boxes" + f", {found['points']:,} points" * bool(found["points"]),
        f"Frames by category: {listed(found['categories'])}",
        *(f"Box {name.replace('_', ' ')}: {listed(values)}" for name, values in found["box_sizes"].items()),
        f"Split ({found['split_kind']}): {listed(found['split'])}",
    ]
    if target := found.get("target_at_input"):
        lines.append("At the input of {}x{} px, the median target is {:g} by {:g} px".format(*found["input"], *target))
    if scores := {f"every {every}:": score for every, score in found.get("skipping", {}).items()}:
        lines.append(f"The best hit rate that skipping frames allows: {listed(scores)}")
    if "moving_camera" in found:
        share = found["moving_camera"]
        lines.append(
            f"The camera {'moves' if share >= 0.5 else 'is fixed'} in {max(share, 1 - share):.0%} of the sampled clips"
        )
    if "figures" in found:
        errors = {f"m={m}": error for m, error in found["reconstruction_error"].items()}
        lines += [f"Reconstruction error, % of full scale: {listed(errors)}", f"Figures: {found['figures']}"]
    lines += [f"Note: {note}" for note in found["notes"]] + [f"Problem: {problem}" for problem in found["problems"]]
    lines += [f"Warning: {warning}" for warning in found["warnings"]]
    lines += ["No problems found"] * (not found["problems"] and not found["warnings"])
    if "command" in found:
        lines.append(f"{found['footage']}. To measure the alternatives, train with experiment=frontier instead")
        lines.append(f"Train with: {found['command']}")
    return "\n".join(lines)
