"""torchvision's and timm's own models. `make zoo` runs these in an environment that has both."""

import pytest
import torch
from networks import BACKBONES, calibrate, relative_error, snippets, spec_of

import scnn
from scnn.engine.runner import Engine, Runner
from scnn.model.detector import Detector
from scnn.network.weights import load_pretrained
from scnn.targets import build, foreign_parts

timm = pytest.importorskip("timm", reason="run make zoo")
torchvision = pytest.importorskip("torchvision", reason="run make zoo")

MODELS = [
    {"_target_": f"torchvision.models.{name}"}
    for name in ("resnet50", "mobilenet_v2", "efficientnet_b0", "densenet121", "convnext_tiny")
] + [
    {"_target_": "timm.create_model", "model_name": name}
    for name in (
        "resnet50",
        "mobilenetv2_100",
        "efficientnet_b0",
        "densenet121",
        "convnext_tiny",
        "tf_efficientnet_lite0",
    )
]


@pytest.mark.parametrize("description", MODELS, ids=lambda description: "-".join(description.values()))
def test_full_rank_projection_is_the_original(description):
    assert not list(foreign_parts(description))
    cnn, frames = build(description, "backbone"), snippets(1, 6) / 255
    calibrate(cnn, lambda: cnn(snippets(8, 2).flatten(0, 1) / 255))
    with torch.no_grad():
        network = scnn.convert(cnn, example=frames[0])
        assert relative_error(network(scnn.extract(frames, 5)).unmix()[0], cnn(frames[0])) < 1e-4


@pytest.mark.parametrize("description", MODELS, ids=lambda description: "-".join(description.values()))
def test_a_classifier_serves_as_a_backbone(description, cache):
    detector, frames = Detector(spec_of(description, 64, m=2, N=4, rule="projection")), snippets(2, 4)
    calibrate(detector, lambda: detector(snippets(8, 2).flatten(0, 1)[:, None]))
    detector.train()(frames).sum().backward()
    assert all(value.grad is not None for value in detector.parameters())
    fast, plain = (
        Runner(detector, Engine(name, torch.device("cpu"), "float32", cache)) for name in ("compiled", "eager")
    )
    assert relative_error(fast(frames), plain(frames)) < 1e-4


@pytest.mark.parametrize("name", BACKBONES)
def test_built_in_backbones_take_torchvisions_weights(name, tmp_path):
    theirs, ours = (
        torchvision.models.get_model(name + "_bn" * ("vgg" in name)),
        build(BACKBONES[name], "backbone"),
    )
    frames = snippets(4, 2).flatten(0, 1) / 255
    calibrate(theirs, lambda: theirs(frames))
    torch.save(
        {key: value for key, value in theirs.state_dict().items() if "classifier" not in key}, tmp_path / "weights.pt"
    )
    load_pretrained(ours, tmp_path / "weights.pt")
    features = getattr(theirs, "features", None) or torch.nn.Sequential(*list(theirs.children())[:-2])
    assert relative_error(ours.eval()(frames), features(frames)) < 1e-5
