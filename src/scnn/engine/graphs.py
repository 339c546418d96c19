"""CUDA graphs, which spare a call the host's time for launching each layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from scnn.canonical.form import Canonical
from scnn.engine.pipelines import tensors_of
from scnn.model.detector import Forward, by_snippet

Capture = Callable[[Callable[[], Any]], Callable[[], Any]]


def captured(function: Callable[[], Any]) -> Callable[[], Any]:
    """Capture a function as a CUDA graph. Each replay returns the same tensors, overwritten."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = function()

    def replay(_keep_alive: object = function) -> Any:
        graph.replay()
        return result

    return replay


def replayed(pipeline: Forward, frames: Tensor, capture: Capture = captured) -> Callable[[], Tensor]:
    """Return a call that replays the pipeline on whatever `frames` then holds.

    What may wait for the host stays outside the graph: the decoding, and an extraction that is not `capturable`.
    """
    if pipeline.capturable:
        raw = capture(lambda: pipeline.raw(pipeline.encode(frames)))
        return lambda: by_snippet(pipeline.decode(raw()), frames)
    planes = pipeline.encode(frames)
    held: list[Any] = [tensor if tensor is None else tensor.clone() for tensor in tensors_of(planes)]
    rest = capture(lambda: pipeline.raw(held[0] if isinstance(planes, Tensor) else Canonical(*held)))

    def call() -> Tensor:
        for old, new in zip(held, tensors_of(pipeline.encode(frames)), strict=True):
            if old is not None:
                old.copy_(new)
        return by_snippet(pipeline.decode(rest()), frames)

    return call
