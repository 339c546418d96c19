"""Inspecting a dataset."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from scnn.data import splits
from scnn.data.camera import moving_camera_share, moving_cell_share
from scnn.data.clip import problems_of
from scnn.data.dataset import describe, index_of
from scnn.data.index import Index, check_images
from scnn.engine.native import can_compile
from scnn.errors import UserError, require_range
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.compose import Composer
from scnn.experiment.config.facts import task_override
from scnn.experiment.config.resolve import input_size
from scnn.experiment.config.schema import Size
from scnn.files import write_text
from scnn.publishing import published
from scnn.report import advice, inspection
from scnn.schemes.snippet import LONGEST_SNIPPET
from scnn.spreadsheets import csv_text


@dataclass
class Options:
    """The options of `scnn inspect`."""

    json: bool = False
    quick: bool = False
    overwrite: bool = False
    outputs: str = "outputs"
    out: str | None = None
    labels_out: str | None = None


def run_inspection(options: Options, overrides: list[str], config_dir: Path | None) -> dict[str, Any]:
    """Return what the dataset holds and what is wrong with it, as `json=true` prints it, and draw its figures."""
    composer, outputs = Composer.of(config_dir), Path(options.outputs).expanduser()
    job = composer.job(overrides)
    require_range("scnn.N", span := job.config.scnn["N"], 2, LONGEST_SNIPPET)
    index = index_of(job.data, outputs / "cache")
    problems, split = index.problems + ([] if options.quick else check_images(index, outputs / "cache")), None
    method = splits.resolved(index.clips, job.data["split"])
    try:
        split = splits.split(index.clips, method) if index.clips else None
    except UserError as error:
        problems += problems_of(error)
    about = describe(job.data | {"split": method})
    findings = {"data": about["data"], "synthetic": about["synthetic"], "split_kind": about["split"]}
    findings |= inspection.counts(index.clips, split)
    findings |= {"problems": list(dict.fromkeys(problems)), "notes": index.notes}
    findings["warnings"] = index.obstacles(("objects", "box") if index.kind == "objects" else ("point", "box", "class"))
    if options.labels_out:
        path = Path(options.labels_out)
        with published(path.parent, f"inspect {path.name}", overwrite=options.overwrite) as scratch:
            write_text(scratch / path.name, csv_text(inspection.labels_table(index.clips)))
    if index.clips and index.kind != "class":
        size = composer.job(syntax.merged(overrides, task_override(job, index.kind))).config.size
        _add_advice(findings, index, size, span, overrides)
    if index.clips and not options.quick:
        name = Path(about["data_root"]).resolve().name if about["data_root"] else about["data"]
        out = Path(options.out).expanduser() if options.out else outputs / "inspect" / name
        errors = inspection.reconstruction_errors(index.clips, span)
        with published(out, "inspect", overwrite=options.overwrite) as scratch:
            inspection.contact_sheet(index.clips, scratch / "contact_sheet.png")
            title = f"{name} (synthetic)" if about["synthetic"] else name
            inspection.reconstruction_plot(errors, span, title, scratch / "figure1.png")
        findings |= {"reconstruction_error": errors, "figures": str(out)}
    return findings


def _add_advice(findings: dict[str, Any], index: Index, size: Size, span: int, overrides: list[str]) -> None:
    height, width = input_size(size, [clip.size for clip in index.clips])
    target, skipping = advice.target_at_input(index.clips, height, width), advice.skipping_scores(index.clips)
    moving_share, moving_cells = moving_camera_share(index.clips), moving_cell_share(index.clips, span, height, width)
    has_sparse_kernels = can_compile(torch.device("cpu")) and not torch.cuda.is_available()
    sparse_pays = has_sparse_kernels and moving_cells <= advice.MOST_MOVING_CELLS
    footage, advised = advice.advise(index, skipping, moving_share >= 0.5, sparse_pays, height, width)
    given = [f"{syntax.key_of(override)}={syntax.value_of(override)}" for override in overrides]
    findings["warnings"] += advice.small_target_warnings(target, height, width)
    findings |= {
        "input": [width, height],
        "target_at_input": target,
        "skipping": skipping,
        "moving_camera": moving_share,
        "moving_cells": 100 * moving_cells,
        "footage": footage,
        "command": shlex.join(["scnn", "train", *syntax.merged(given, advised)]),
    }
