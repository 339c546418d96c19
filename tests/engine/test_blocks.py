"""Single fused layers, in shapes that the backbones do not have."""

import pytest
import torch
from networks import relative_error
from torch import nn

from scnn import convert, extract
from scnn.engine import direct
from scnn.engine.blocks import Block
from scnn.engine.folding import fold
from scnn.engine.fusion import fuse
from scnn.engine.hardware import has_bfloat16
from scnn.engine.operations import Kernels, Packed
from scnn.network.convert import Program

CPU = torch.device("cpu")


class Residual(nn.Sequential):
    def forward(self, features):
        return self[1](self[0](features) + features)


LAYERS = {
    "stem": lambda: nn.Sequential(nn.Conv2d(3, 24, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    "odd inputs": lambda: nn.Sequential(nn.Conv2d(7, 6, 5, 3, 1), nn.Hardswish()),
    "overhanging pool": lambda: nn.Sequential(nn.Conv2d(1, 8, 2), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)),
    "pooled 3x3": lambda: nn.Sequential(nn.Conv2d(8, 40, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)),
    "unpadded 3x3": lambda: nn.Sequential(nn.Conv2d(24, 48, 3), nn.SiLU()),
    "residual": lambda: Residual(nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU6()),
    "shortcut": lambda: nn.Sequential(nn.Conv2d(16, 32, 1, 2)),
    "depthwise": lambda: nn.Sequential(nn.Conv2d(24, 24, 3, 2, 1, groups=24), nn.ReLU6()),
    "the library's": lambda: nn.Sequential(nn.Conv2d(8, 8, 3, 1, 2, 2, groups=2), nn.SiLU()),
}
PRECISIONS = [
    (torch.float32, 1e-5),
    pytest.param(torch.bfloat16, 1e-2, marks=pytest.mark.skipif(not has_bfloat16(CPU), reason="no bfloat16")),
]


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("dtype,tolerance", PRECISIONS)
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_block_agrees_at_any_size(name, dtype, tolerance, cache, monkeypatch, three_threads):
    monkeypatch.setattr(direct, "STRIP_ROWS", 1)  # so that small images have several strips
    network = LAYERS[name]().eval()
    channels, kernels = network[0].in_channels, Kernels(4, 2, False, CPU, dtype, cache)
    example = torch.zeros(1, channels, 9, 9)
    traced, _ = fuse(fold(network, "projection", example), kernels, example, {}, True)
    assert [type(traced.get_submodule(node.target)) for node in list(traced.graph.nodes)[1:-1]] == [Block]
    fused = Program(traced, "projection", "batch", traced)
    for size in [(5, 5), (6, 23), (19, 40), (12, 67)]:
        form = Packed.of(extract(5 * torch.randn(2, 4, channels, *size), m=2))
        found = fused(Packed(form.planes.to(dtype), None, form.sources.contiguous()))
        assert relative_error(found.unmix(), convert(network, "projection")(form).unmix()) < tolerance


@torch.no_grad()
def test_a_convolution_reads_its_input_before_another_branch_changes_it(cache):
    class Branches(nn.Sequential):
        def forward(self, features):
            return self[0](features) + features.relu_()

    network, frames = Branches(nn.Conv2d(8, 8, 1)), torch.randn(2, 8, 5, 5)
    traced, _ = fuse(
        fold(network, None, frames), Kernels(1, 0, False, CPU, torch.float32, cache), frames.clone(), {}, True
    )
    assert relative_error(traced(frames.clone()), network(frames)) < 1e-5
