"""Exporting a checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import MISSING

from scnn.api.arguments import Arguments, CheckpointOptions
from scnn.errors import UserError
from scnn.inference.export import export as export_network
from scnn.model.detector import MAIN
from scnn.publishing import published

Shapes = dict[str, list[int]]  # of a model's inputs and then its output, by name


@dataclass
class Options(CheckpointOptions):
    """The options of `scnn export`."""

    out: str = MISSING


def export(checkpoint: str | os.PathLike[str], *args: Any) -> dict[Path, Shapes]:
    """Write ONNX models, as `scnn export` does with the same arguments. Return each file with its model's shapes."""
    return run_export(Arguments.parse([f"checkpoint={checkpoint}", *args]))


def run_export(arguments: Arguments) -> dict[Path, Shapes]:
    """Write a model for each network of the checkpoint's detector."""
    options, _ = arguments.options(Options)
    out = Path(options.out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise UserError(f"out={out} must end in .onnx")
    _, detector = options.open_detector(arguments.config_dir)
    files = {
        out.name if name == MAIN else f"{out.stem}.{name}{out.suffix}": network
        for name, network in detector.networks.items()
    }
    with published(out.parent, f"export {out.name}", list(files), options.overwrite) as scratch:
        return {out.with_name(name): export_network(network, scratch / name) for name, network in files.items()}
