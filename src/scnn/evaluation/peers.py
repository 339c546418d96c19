"""The per-frame network in the runtimes that users deploy: ONNX Runtime and OpenVINO, on a CPU."""

import copy
import io
import logging
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scnn.engine.hardware import has_bfloat16, has_vnni
from scnn.errors import first_line
from scnn.evaluation.contest import BATCHES
from scnn.evaluation.timing import Candidate
from scnn.inference.export import onnx_program, onnx_runtime
from scnn.model.detector import Detector

PACKAGES = ("onnx", "onnxscript", "onnxruntime", "openvino")
CALLS_OF_A_STREAM = 4  # so that the wait for the last one counts for little
LARGEST_STREAMED_BATCH = 16

Contender = tuple[str, Callable[[], Any], int]  # a runtime's name, a call, and the frames of that call


def are_installed() -> bool:
    """Tell whether the `peers` extra is installed."""
    return all(map(find_spec, PACKAGES))


class _Network(nn.Module):
    """Backbone and head. The peers are spared the normalising and the decoding that our engines are timed with."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, planes: Tensor) -> Tensor:
        return self.detector.stages.raw(planes)


def _model(baseline: Detector, planes: Tensor, precision: str) -> bytes:
    """Export the ONNX model for any number of planes. Under int8 it is quantised on those given."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "network.onnx")
        program = onnx_program(_Network(copy.deepcopy(baseline)), {"planes": planes}, "raw", any_count=True)
        path.write_bytes(program.model_proto.SerializeToString())
        if precision == "int8":
            _quantise(path, planes.numpy())
        return path.read_bytes()


def _quantise(path: Path, planes: np.ndarray) -> None:
    onnx_runtime()
    from onnxruntime import quantization

    class Reader:
        get_next = partial(next, ({"planes": image[None]} for image in planes), None)

    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            path,
            path,
            Reader(),
            per_channel=True,
            reduce_range=not has_vnni(),
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)


def _in_onnx_runtime(model: bytes, planes: np.ndarray, precision: str) -> Iterator[Contender]:
    if precision == "bfloat16":  # it has no such convolutions for x86
        return
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows whoever is timed next
    options.add_free_dimension_override_by_name("count", len(planes))
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    yield "ONNX Runtime", lambda: session.run(None, {"planes": planes})[0], len(planes)


@cache
def _openvino_core() -> Any:
    """Return OpenVINO's one Core. It is never freed, or the process would crash at its next signal.

    Its CPU plugin gives the main thread a stack for signals, and unloading it from another thread leaves that dangling.
    """
    if "openvino" not in sys.modules:
        # The package imports a converter that reports each import to its makers. The runtime needs none of that.
        sys.modules[converter := "openvino.tools.ovc"] = None  # type: ignore[assignment]
        try:
            import_module("openvino")
        finally:
            del sys.modules[converter]
    return sys.modules["openvino"].Core()


def _in_openvino(model: bytes, planes: np.ndarray, precision: str) -> Iterator[Contender]:
    core, threads = _openvino_core(), torch.get_num_threads()
    network = core.read_model(io.BytesIO(model))
    network.reshape(list(planes.shape))
    beside_int8 = ["f32", "bf16"] if has_bfloat16(torch.device("cpu")) else ["f32"]
    hints = {"float32": ["f32"], "bfloat16": ["bf16"], "int8": beside_int8}
    for hint in hints[precision]:  # under int8, for the layers that stay in floating point
        settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False, "INFERENCE_PRECISION_HINT": hint}
        request = core.compile_model(network, "CPU", settings | {"NUM_STREAMS": 1}).create_infer_request()
        yield "OpenVINO", partial(_at_once, request, planes), len(planes)
        if threads > 1 and len(planes) <= LARGEST_STREAMED_BATCH:
            streams = core.compile_model(network, "CPU", settings | {"NUM_STREAMS": threads})
            queue = import_module("openvino").AsyncInferQueue(streams)
            calls = CALLS_OF_A_STREAM * threads
            yield f"OpenVINO in {threads} streams", partial(_in_streams, queue, planes, calls), calls * len(planes)


def _at_once(request: Any, planes: np.ndarray) -> np.ndarray:
    return request.infer([planes], share_inputs=True, share_outputs=True)[0]


def _in_streams(queue: Any, planes: np.ndarray, calls: int) -> None:
    for _ in range(calls):
        queue.start_async([planes], share_inputs=True)
    queue.wait_all()


def contenders(
    baseline: Detector, snippets: Tensor, precision: str, on_failure: Callable[[str], None]
) -> Iterator[Candidate]:
    """Yield each runtime at each of our engine's batches, in this precision."""
    planes = baseline.stages.encode(snippets).contiguous()
    model = cache(partial(_model, baseline, planes[:16], precision))
    for label, runtime in (("ONNX Runtime", _in_onnx_runtime), ("OpenVINO", _in_openvino)):
        try:
            for batch in (size for size in BATCHES["cpu"] if size <= len(planes)):
                for name, call, frames in runtime(model(), planes[:batch].numpy(), precision):
                    yield Candidate(f"{name}, batch {batch}", call, frames, planes.device)
        except Exception as error:  # each has other errors for a layer that it lacks
            on_failure(f"{label} cannot run this network: {first_line(error)[:200]}")
