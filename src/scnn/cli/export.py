"""Write a checkpoint as an ONNX model, checked with onnxruntime. It needs the 'export' extra.

usage: scnn export checkpoint=FILE out=FILE.onnx [key=value ...]

  scnn.m=, scnn.N=, scnn.rule=   export the same weights another way; scnn.m=null is per frame
  overwrite=false                replace a file that scnn did not write, or that was changed since
  trust=false                    let the checkpoint import parts of your own

ONNX has no eigendecomposition, so under scnn.basis=ica the graph takes a snippet's planes and sources, which
docs/prediction.md computes. scheme=follow writes its window network too, as FILE.zoom.onnx.

example: scnn export checkpoint=best.ckpt out=detector.onnx
"""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import MISSING

from scnn.cli.arguments import Arguments, CheckpointOptions
from scnn.cli.opening import open_detector
from scnn.errors import UserError
from scnn.inference.export import export
from scnn.publishing import published


@dataclass
class Options(CheckpointOptions):
    out: str = MISSING


def main(arguments: Arguments) -> None:
    options, _ = arguments.options(Options)
    out = Path(options.out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise UserError(f"out={out} must end in .onnx")
    detector = open_detector(options, arguments)[1]
    networks = {out.name: detector} | {f"{out.stem}.{name}{out.suffix}": view for name, view in detector.views.items()}
    with published(out.parent, f"export {out.name}", list(networks), options.overwrite) as scratch:
        shapes = {name: export(network, scratch / name) for name, network in networks.items()}
    for name, own in shapes.items():
        *inputs, output = (f"{key} {shape}" for key, shape in own.items())
        print(f"{out.with_name(name)}: takes {', '.join(inputs)}; gives {output}")
