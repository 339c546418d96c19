"""`input=change`, stacks and the cosine basis."""

import numpy as np
import onnxruntime
import pytest
import torch
from networks import BACKBONES, relative_error, snippets, spec_of

from scnn.canonical.extraction import cosine_sources
from scnn.engine.engine import Engine
from scnn.engine.runner import Runner
from scnn.errors import UserError
from scnn.inference.export import export
from scnn.model.detector import Detector

STACK = {"_target_": "scnn.schemes.Stack"}
SCHEMES = [
    {"m": None, "input": "change"},
    {"m": 3, "rule": "projection", "input": "change", "basis": "cosine"},
    {"m": 3, "rule": "moments", "input": "change"},
    {"m": 3, "rule": "projection", "basis": "cosine"},
    STACK,
]


def detector(backbone="resnet18", **scheme):
    built = Detector(spec_of(BACKBONES[backbone] | {"channel_factor": 0.125}, 32, "GridHead", 8, **scheme)).eval()
    first = next(layer for layer in built.backbone.modules() if isinstance(layer, torch.nn.Conv2d))
    torch.nn.init.normal_(first.weight, std=0.1)  # or the added channels would count for nothing
    return built


def test_cosines_are_white_sources():
    basis = torch.nn.functional.pad(cosine_sources(16, 15), (1, 0), value=1)
    torch.testing.assert_close(basis.T @ basis, 16 * torch.eye(16), atol=1e-4, rtol=0)


@pytest.mark.parametrize("basis", ["ica", "cosine"])
def test_with_every_source_an_scnn_is_its_per_frame_network(basis):
    model, frames = detector(m=15, rule="projection", input="change", basis=basis), snippets(1, 16, 32)
    torch.testing.assert_close(model(frames), model.variant(model.spec.baseline)(frames), atol=1e-3, rtol=0)


@pytest.mark.parametrize("backbone", ["resnet18", "vgg11", "mobilenet_v2"])
def test_a_widened_backbone_starts_as_it_was(backbone):
    features = []
    for given in ("rgb", "change"):
        torch.manual_seed(0)
        model = Detector(spec_of(BACKBONES[backbone] | {"channel_factor": 0.125}, 32, m=None, input=given)).eval()
        features.append(model.backbone(model.stages.encode(snippets(1, 16, 32))))
    torch.testing.assert_close(*features)


@pytest.mark.parametrize("scheme", [SCHEMES[0], STACK], ids=str)
def test_training_on_part_of_a_snippet_sees_what_inference_sees(scheme):
    model, frames = detector(**scheme), snippets(1, 16, 32).float()
    stages, part = model.stages, frames[:, 4:8]
    found = stages.detect(stages.encode(part, background=frames.mean(1, keepdim=True)))
    torch.testing.assert_close(found, model(frames)[0, 4:8], atol=1e-4, rtol=0)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fast_path_agrees(scheme, device, cache):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    model, frames = detector(**scheme), snippets(2, 16, 32)
    fast, plain = (Runner(model, Engine(name, torch.device(device), "float32", cache)) for name in ("kernels", "eager"))
    assert relative_error(fast(frames), plain(frames)) < 1e-4
    assert [fast(frames[:1, :count]).shape[1] for count in (1, 5)] == [1, 5]


@pytest.mark.parametrize("scheme", [SCHEMES[1], STACK], ids=str)
def test_the_export_takes_plain_frames(scheme, tmp_path):
    model, frames = detector(**scheme), snippets(1, 16, 32).float()
    export(model, tmp_path / "a.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"frames": frames[0].contiguous().numpy()})
    np.testing.assert_allclose(found, model(frames)[0].detach(), atol=1e-3)


def test_a_stacks_ceiling_counts_its_wider_first_layer():
    layers = {"_target_": "torch.nn.Sequential", "_args_": [{"_target_": "torch.nn.Conv2d", "_args_": [3, 8, 3]}]}
    assert Detector(spec_of(layers, 16, "GridHead", k=8, **STACK)).ceiling == pytest.approx(8 * 6 / 11)


@pytest.mark.parametrize("settings,cause", [({"k": 5}, "must divide"), ({"input": "rgb"}, "input=change")])
def test_a_stack_that_makes_no_sense_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        detector(**STACK, **settings)
