"""A detector as an ONNX graph."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical
from scnn.detection.detector import Detector
from scnn.errors import UserError, first_line
from scnn.files import atomic

LARGEST_BOX_ERROR = 1e-3  # in fractions of the frame


class _Graph(nn.Module):
    """One snippet's extracted form, or frames for the per-frame network, to [frames, 5]."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, planes: Tensor, sources: Tensor | None = None, noise_var: Tensor | None = None) -> Tensor:
        inputs: Tensor | Canonical = planes[None]
        if sources is not None:
            noise = None if noise_var is None else noise_var[None]
            inputs = Canonical(planes[:1], planes[None, 1:], noise, sources[None])
        return self.detector.head.detect(self.detector.raw(self.detector.features(inputs)))


def graph_inputs(detector: Detector, frames: Tensor) -> dict[str, Tensor]:
    """The graph's inputs for one snippet [N, 3, H, W] of pixels from 0 to 255."""
    if detector.spec.m is None:
        return {"frames": frames}
    form = detector.extract(frames[None])
    inputs = {"planes": torch.cat([form.mean, form.sens[0]]), "sources": form.require_sources()[0]}
    return inputs | ({"noise_var": form.noise_or_zeros()[0]} if detector.spec.rule == "moments" else {})


def export(detector: Detector, path: Path) -> dict[str, list[int]]:
    """Write the graph, after checking it with onnxruntime. Returns its inputs' shapes."""
    spec = detector.spec
    if spec.m is not None and spec.norm == "paper":
        raise UserError("scnn.norm=paper cannot be exported: its boxes depend on FastICA's exact rotation")
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UserError("export needs the 'export' extra: pip install '.[export]' in the checkout") from error
    graph = _Graph(detector.cpu().to(memory_format=torch.contiguous_format)).eval()  # type: ignore[call-overload]
    frames = 255 * torch.rand(spec.N, 3, spec.height, spec.width, generator=torch.Generator().manual_seed(0))
    inputs = {name: value.contiguous() for name, value in graph_inputs(detector, frames).items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), atomic(path) as scratch:
        try:
            program = torch.onnx.export(
                graph,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["boxes"],
                dynamic_shapes=({0: "count"},) if spec.m is None else None,
                dynamo=True,
                verbose=False,
            )
        except Exception as error:
            raise UserError(f"this backbone cannot be exported: {first_line(error.__cause__ or error)}") from error
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # they hold stack traces, with this machine's paths
        program.model.metadata_props["scnn"] = json.dumps({"m": spec.m, "N": spec.N, "rule": spec.rule})
        scratch.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        boxes = session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]
        error_size = (torch.from_numpy(boxes) - graph(*inputs.values())).abs().amax(1).median()
        if not error_size <= LARGEST_BOX_ERROR:  # the median, since a near tie between cells may fall either way
            raise UserError(f"the exported graph's boxes differ from the detector's by {error_size:.2g} of the frame")
    return {name: list(value.shape) for name, value in inputs.items()}
