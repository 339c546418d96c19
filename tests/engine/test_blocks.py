"""Single fused layers, in shapes that the backbones do not have."""

import pytest
import torch
from networks import relative_error
from torch import nn

from scnn import convert, extract
from scnn.engine import direct, inverted_residual
from scnn.engine.blocks import Block
from scnn.engine.epilogues import NO_POOLING, Epilogue, Values
from scnn.engine.folding import fold
from scnn.engine.fusion import fuse
from scnn.engine.hardware import has_bfloat16, has_wide_vnni
from scnn.engine.int8 import Quantisation
from scnn.engine.operations import Kernels, Packed, channels_last
from scnn.network.convert import Program

CPU = torch.device("cpu")


class Residual(nn.Sequential):
    def forward(self, features):
        return self[1](self[0](features) + features)


def inverted(inputs, hidden, outputs, side, step, activation):
    depthwise = nn.Conv2d(hidden, hidden, side, step, side // 2, groups=hidden)
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 1), activation(), depthwise, activation(), nn.Conv2d(hidden, outputs, 1)
    )


LAYERS = {
    "stem": lambda: nn.Sequential(nn.Conv2d(3, 24, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    "odd inputs": lambda: nn.Sequential(nn.Conv2d(7, 6, 5, 3, 1), nn.Hardswish()),
    "overhanging pool": lambda: nn.Sequential(nn.Conv2d(1, 8, 2), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)),
    "pooled 3x3": lambda: nn.Sequential(nn.Conv2d(8, 40, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)),
    "unpadded 3x3": lambda: nn.Sequential(nn.Conv2d(24, 48, 3), nn.SiLU()),
    "residual": lambda: Residual(nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU6()),
    "shortcut": lambda: nn.Sequential(nn.Conv2d(16, 32, 1, 2)),
    "depthwise": lambda: nn.Sequential(nn.Conv2d(24, 24, 3, 2, 1, groups=24), nn.ReLU6()),
    "inverted residual": lambda: Residual(inverted(24, 48, 24, 3, 1, nn.ReLU6), nn.Identity()),
    "inverted, halving": lambda: inverted(8, 64, 40, 5, 2, nn.SiLU),
    "the library's": lambda: nn.Sequential(nn.Conv2d(8, 8, 3, 1, 2, 2, groups=2), nn.SiLU()),
}
WITH_RELU = {
    "stem": LAYERS["stem"],
    "residual": lambda: Residual(nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU()),
    "depthwise": lambda: nn.Sequential(nn.Conv2d(24, 24, 3, 2, 1, groups=24), nn.ReLU()),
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
    monkeypatch.setattr(inverted_residual, "STRIP_BYTES", 1)
    network = LAYERS[name]().eval()
    first = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    channels, kernels = first.in_channels, Kernels(4, 2, False, CPU, dtype, cache)
    example = torch.zeros(1, channels, 9, 9)
    traced, _ = fuse(fold(network, "projection", example), kernels, example, {}, True)
    assert [type(traced.get_submodule(node.target)) for node in list(traced.graph.nodes)[1:-1]] == [Block]
    fused = Program(traced, "projection", "batch", traced)
    for size in [(5, 5), (6, 23), (19, 40), (12, 67)]:
        form = Packed.of(extract(5 * torch.randn(2, 4, channels, *size), m=2))
        found = fused(Packed(form.planes.to(dtype), None, form.sources.contiguous()))
        assert relative_error(found.unmix(), convert(network, "projection")(form).unmix()) < tolerance


@pytest.mark.parametrize("dtype,tolerance", PRECISIONS)
@pytest.mark.parametrize("name", WITH_RELU)
@torch.no_grad()
def test_so_does_its_noise_under_moments(name, dtype, tolerance, cache, monkeypatch, three_threads):
    monkeypatch.setattr(direct, "STRIP_ROWS", 1)
    network = WITH_RELU[name]().eval()
    channels, kernels = network[0].in_channels, Kernels(4, 2, True, CPU, dtype, cache)
    example = torch.zeros(1, channels, 9, 9)
    traced, _ = fuse(fold(network, "moments", example), kernels, example, {}, True)
    for size in [(5, 5), (12, 67)]:
        form = extract(5 * torch.randn(2, 4, channels, *size), m=2)
        found, wanted = Program(traced, "moments", "batch", traced)(form), convert(network, "moments")(form)
        assert relative_error(found.unmix(), wanted.unmix()) < tolerance
        assert relative_error(found.noise_var, wanted.noise_var) < 2 * tolerance


@pytest.mark.skipif(not has_wide_vnni(), reason="no AVX-512 VNNI")
@pytest.mark.parametrize("inputs,outputs,side,step", [(3, 24, 7, 2), (24, 40, 3, 1), (128, 64, 3, 2)])
@torch.no_grad()
def test_int8_sums_are_exact_at_the_edges_too(inputs, outputs, side, step, cache, monkeypatch, three_threads):
    monkeypatch.setattr(direct, "STRIP_ROWS", 1)
    layer = nn.Conv2d(inputs, outputs, side, step, side // 2, bias=False)
    layer.weight.copy_(torch.randint(-127, 128, layer.weight.shape) / 64)[:, 0, 0, 0] = 127 / 64
    given_as, kernels = Quantisation(0.5, 37, 0.125), Kernels(4, 2, False, CPU, torch.float32, cache)
    epilogue = Epilogue(kernels, torch.zeros(outputs), False, "linear", NO_POOLING, input_int8=given_as)
    levels = channels_last(torch.randint(256, (3, inputs, 11, 37), dtype=torch.uint8))
    values = torch.cat([(levels[:1].float() - 37) * 0.5, (levels[1:].float() - 128) * 0.125])
    found = direct.Direct(layer, epilogue)(Values(levels, None, torch.zeros(1, 4, 2)), None)
    assert relative_error(found.planes, layer(values)) < 1e-5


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
