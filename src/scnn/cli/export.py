"""Write a checkpoint as an ONNX model, checked with onnxruntime. It needs the 'export' extra.

usage: scnn export checkpoint=FILE out=FILE.onnx [key=value ...]

  scnn.m=, scnn.N=, scnn.rule=   export the same weights another way; scnn.m=null is per frame
  scheme=snippet                 export a sparse detector's weights, for whole frames
  overwrite=false                replace a file that scnn did not write, or that was changed since
  trust=false                    let the checkpoint import parts of your own

ONNX has no eigendecomposition, so under scnn.basis=ica the graph takes a snippet's planes and sources, which
docs/prediction.md computes. scheme=follow writes its window network too, as FILE.zoom.onnx.

example: scnn export checkpoint=best.ckpt out=detector.onnx
"""

from collections.abc import Sequence

from scnn.api.arguments import Arguments
from scnn.api.export import run_export


def main(args: Sequence[str]) -> None:
    """Run the command, and print what each model takes and gives."""
    for path, shapes in run_export(Arguments.parse(args)).items():
        *inputs, output = (f"{name} {shape}" for name, shape in shapes.items())
        print(f"{path}: takes {', '.join(inputs)}; gives {output}")
