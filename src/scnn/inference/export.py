"""A detector as an ONNX graph."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scnn.canonical.extraction import extract
from scnn.canonical.form import Canonical
from scnn.errors import UserError, first_line
from scnn.files import atomic
from scnn.model.detector import Detector

LARGEST_BOX_ERROR = 1e-3  # in fractions of the frame


class _Graph(nn.Module):
    """Takes one snippet's extracted form, or else its frames, and gives the decoder's rows."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, planes: Tensor, sources: Tensor | None = None, noise_var: Tensor | None = None) -> Tensor:
        detector = self.detector
        if sources is None:
            return detector(planes[None])[0]
        form = Canonical(planes[:1], planes[None, 1:], None if noise_var is None else noise_var[None], sources[None])
        return detector.stages.detect(detector.scheme.encode_form(form, detector.pixel_scale, detector.pixel_shift))


def graph_inputs(detector: Detector, frames: Tensor) -> dict[str, Tensor]:
    """Return the graph's inputs for one snippet [N, 3, H, W] of pixels from 0 to 255."""
    encoder = detector.scheme
    if not (encoder.finds_sources and encoder.m):
        return {"frames": frames}
    form = extract(frames[None], encoder.m)
    inputs = {"planes": torch.cat([form.mean, form.sens[0]]), "sources": form.require_sources()[0]}
    if encoder.rule == "moments":
        inputs["noise_var"] = form.noise_or_zeros()[0]
    return inputs


def onnx_runtime() -> Any:
    """Import onnxruntime, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UserError("export needs the 'export' extra: pip install '.[export]' in the checkout") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnx_program(graph: nn.Module, inputs: dict[str, Tensor], output: str, any_count: bool) -> Any:
    """Export a module with these example inputs. With `any_count`, its one input may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                graph.cpu().to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=[output],
                dynamic_shapes=({0: "count"},) if any_count else None,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise UserError(f"this backbone cannot be exported: {first_line(error.__cause__ or error)}") from error


def export(detector: Detector, path: Path) -> dict[str, list[int]]:
    """Write the graph, after checking it with onnxruntime. Returns the shapes of its inputs and its output."""
    spec, scheme = detector.spec, detector.scheme
    if scheme.norm == "paper":
        raise UserError("scnn.norm=paper cannot be exported: its boxes depend on FastICA's exact rotation")
    if scheme.motion is not None:
        raise UserError("ONNX has no sparse convolution; scheme=snippet exports the same weights for whole frames")
    onnxruntime, graph = onnx_runtime(), _Graph(detector.cpu())
    count = 16 if scheme.span == 1 else scheme.span
    frames = 255 * torch.rand(count, 3, spec.height, spec.width, generator=torch.Generator().manual_seed(0))
    inputs = {name: value.contiguous() for name, value in graph_inputs(detector, frames).items()}
    program = onnx_program(graph, inputs, "boxes", any_count=scheme.span == 1)
    with torch.no_grad(), atomic(path) as scratch:
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # they hold stack traces, with this machine's paths
        program.model.metadata_props["scnn"] = json.dumps(scheme.describe() | {"threshold": detector.threshold})
        scratch.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        boxes = session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]
        error_size = (torch.from_numpy(boxes) - graph(*inputs.values())).abs().amax(-1).median()
        if not error_size <= LARGEST_BOX_ERROR:  # the median, since a near tie between cells may fall either way
            raise UserError(f"the exported graph's boxes differ from the detector's by {error_size:.2g} of the frame")
    return {name: list(value.shape) for name, value in (inputs | {"boxes": boxes}).items()}
