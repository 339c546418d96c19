"""Each file in conf/backbone is built, converted and stepped."""

import pytest
import torch
from networks import calibrate, relative_error, snippets, spec_of
from omegaconf import OmegaConf

import scnn
from scnn.engine.engine import Engine
from scnn.engine.folding import fold
from scnn.engine.runner import Runner
from scnn.experiment.config.compose import BUILT_IN
from scnn.model.detector import Detector
from scnn.network.tracing import operation_name
from scnn.targets import build

NAMES = sorted(path.stem for path in (BUILT_IN / "backbone").glob("*.yaml"))
CASES = [
    (name, rule) for name in NAMES for rule in ("moments", "projection") if (name, rule) != ("mobilenet_v2", "moments")
]


def backbone(name, channels=0.125):
    config = OmegaConf.create(
        {"size": {"channels": channels}, "own": OmegaConf.load(BUILT_IN / f"backbone/{name}.yaml")}
    )
    config.own.pop("imagenet", None)
    network = build(OmegaConf.to_container(config.own, resolve=True), "backbone")
    return calibrate(network, lambda: network(snippets(8, 2).flatten(0, 1) / 255))


@pytest.mark.parametrize("name,rule", CASES)
def test_a_frozen_snippet_gives_the_per_frame_network(name, rule):
    cnn, frame = backbone(name).double(), snippets(1, 1).double() / 255
    found = scnn.convert(cnn, rule)(scnn.extract(frame.expand(-1, 16, -1, -1, -1), 8)).unmix()
    assert relative_error(found[0], cnn(frame[0]).expand(16, -1, -1, -1)) < 1e-7


@pytest.mark.parametrize("name", NAMES)
def test_full_rank_projection_is_the_per_frame_network(name):
    cnn, frames = backbone(name), snippets(1, 8) / 255
    assert relative_error(scnn.convert(cnn, "projection")(scnn.extract(frames, 7)).unmix()[0], cnn(frames[0])) < 1e-4


@pytest.mark.parametrize("name,rule", CASES)
def test_a_step_reaches_every_parameter(name, rule):
    cnn = backbone(name).train()
    scnn.convert(cnn, rule)(scnn.extract(snippets(2, 6) / 255, 3)).unmix().square().mean().backward()
    assert all(value.grad.isfinite().all() for value in cnn.parameters())
    assert all(value.grad.any() for value in cnn.parameters() if value.dim() > 1)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@pytest.mark.parametrize("mixed", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("rule,norm", [("moments", "batch"), ("moments", "paper"), ("projection", "batch")])
def test_black_frozen_and_fading_snippets_stay_finite(rule, norm, mixed, device):
    frame = snippets(1, 1, 32).to(device) / 255
    for fade in (torch.zeros(6), torch.ones(6), torch.linspace(1, 0, 6)):
        cnn = backbone("resnet18").train().to(device)
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            found = scnn.convert(cnn, rule, norm)(scnn.extract(frame * fade.to(device).view(1, 6, 1, 1, 1), 3)).unmix()
        found.float().square().mean().backward()
        assert found.isfinite().all()
        assert all(value.grad.isfinite().all() for value in cnn.parameters())


@pytest.mark.parametrize("rule", ["moments", "projection"])
def test_the_rotation_of_the_sources_changes_nothing(rule):
    network, frames = scnn.convert(backbone("resnet18").double(), rule), snippets(1, 16).double() / 255
    plain, rotated = (network(scnn.extract(frames, 8, ica=ica)).unmix() for ica in (False, True))
    assert relative_error(rotated, plain) < 1e-10


@pytest.mark.parametrize(
    "name,parameters,key",
    [
        ("vgg11", 9_225_984, "features.25.weight"),
        ("vgg16", 14_723_136, "features.41.running_var"),
        ("resnet18", 11_176_512, "layer4.0.downsample.1.bias"),
        ("resnet34", 21_284_672, "layer3.5.conv2.weight"),
    ],
)
def test_full_width_has_torchvisions_size_and_names(name, parameters, key):
    network = backbone(name, 1.0)
    assert sum(value.numel() for value in network.parameters()) == parameters
    assert key in network.state_dict()


@pytest.mark.parametrize("m", [None, 2])
@torch.no_grad()
def test_a_backbone_with_a_librarys_habits_has_the_fast_path(m, cache):
    detector = Detector(spec_of({"_target_": "networks.Library"}, 32, m=m, N=4, rule="projection")).eval()
    engine, frames = Engine("kernels", torch.device("cpu"), "float32", cache), snippets(2, 4 if m else 1, 32)
    assert engine.name_for(detector) == "kernels"
    assert relative_error(Runner(detector, engine)(frames), detector(frames)) < 1e-4
    folded = fold(detector.backbone, None, detector.example_image())
    operations = [operation_name(folded, node) for node in folded.graph.nodes][1:-1]
    assert operations == ["pad", "Conv2d", "ReLU", "Conv2d", "ReLU", "pad", "Conv2d", "ReLU"]


@pytest.mark.parametrize("stride,unused", [(None, {"classifier"}), (2, {"second", "classifier"})])
def test_a_per_frame_backbone_needs_no_graph(stride, unused, cache):
    spec = spec_of({"_target_": "networks.Moody"}, 32, head="GridHead", stride=stride, m=None)
    detector, frames = Detector(spec), snippets(2, 1, 32)
    assert detector.backbone(frames[:, 0] / 255).shape[2] == 32 // (stride or 4)
    detector(frames).sum().backward()
    weights = dict(detector.backbone.network.named_parameters())
    assert {name.split(".")[0] for name, weight in weights.items() if weight.grad is None} == unused
    assert all(weight.requires_grad == (weight.grad is not None) for weight in weights.values())
    runner = Runner(detector, Engine("kernels", torch.device("cpu"), "float32", cache))
    torch.testing.assert_close(runner(frames), detector(frames))
    with pytest.raises(scnn.UserError, match="values of the pixels"):
        Detector(spec.changed(m=2))
