import json
import os
import subprocess
import sys

import pytest
import torch
from commands import QUICK, call, refusal, results
from networks import detector, moving_squares, relative_error, snippets, sparse_detector
from torch import nn

import scnn
from scnn.engine.calibration import calibrate
from scnn.engine.engine import Engine
from scnn.engine.hardware import has_wide_vnni
from scnn.evaluation import peers
from scnn.evaluation.contest import FrameInMemory
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec

CPU = torch.device("cpu")
needs_vnni = pytest.mark.skipif(not has_wide_vnni(), reason="this processor has no AVX-512 VNNI")


class Net(nn.Module):
    """Its first sum's residual is needed again, and its second's is not."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.first, self.second, self.shortcut = (nn.Conv2d(32, 32, 3, 1, 1) for _ in range(3))

    def forward(self, frames):
        start = self.stem(frames)
        middle = (self.first(start) + start).relu()
        return (self.shortcut(start) + self.second(middle)).relu()


@pytest.mark.parametrize(
    "scheme",
    [
        {"_target_": "scnn.schemes.Snippet", "m": None},
        {"_target_": "scnn.schemes.Snippet", "m": 3, "rule": "projection"},
        {"_target_": "scnn.schemes.Snippet", "m": 3, "rule": "moments"},
        {"_target_": "scnn.schemes.Stack"},
    ],
    ids=str,
)
@pytest.mark.parametrize("ours", [pytest.param(True, marks=needs_vnni), False], ids=["our kernel", "the library"])
@torch.no_grad()
def test_int8_is_near_the_plain_layers_and_needs_its_ranges(scheme, ours, cache, monkeypatch):
    monkeypatch.setattr("scnn.engine.direct.has_wide_vnni", lambda: ours)
    monkeypatch.setitem(sys.modules, "int8_networks", type(sys)("int8_networks"))
    sys.modules["int8_networks"].Net = Net
    head = {"_target_": "scnn.tasks.box.GridHead", "hidden": 32}
    model = Detector(DetectorSpec({"_target_": "int8_networks.Net"}, 32, 32, head, scheme=scheme)).eval()
    clips = snippets(3, 16, 32)
    seen = calibrate(model, [[FrameInMemory(0, frame.movedim(0, -1)) for frame in clip] for clip in clips])
    frames = clips[:1].flatten(0, 1).unflatten(0, (-1, model.scheme.span))

    def error(ranges):
        pipelines = (Engine("kernels", CPU, "int8", cache).pipeline(model.calibrated({"": ranges})), model.stages)
        return relative_error(*(own.spread(own.backbone(own.encode(frames))) for own in pipelines))

    assert error(seen[""]) < 0.03
    assert error({name: [value / 20 for value in own] for name, own in seen[""].items()}) > 0.2


@needs_vnni
@pytest.mark.parametrize("backbone,stride", [("resnet18", 8), ("networks.Awkward", None)])
@torch.no_grad()
def test_sparse_in_int8_is_near_its_reference_and_needs_its_ranges(backbone, stride, cache):
    model, frames = sparse_detector(backbone, stride=stride), moving_squares(3, 5, 78, 94)
    frames[2] = torch.randint(256, frames[2].shape)  # which is computed whole
    seen = calibrate(model, [[FrameInMemory(0, frame.movedim(0, -1)) for frame in clip] for clip in frames])

    def error(ranges):
        pipelines = (Engine("kernels", CPU, "int8", cache).pipeline(model.calibrated({"": ranges})), model.stages)
        return relative_error(*(stages.raw(stages.encode(frames))[:10] for stages in pipelines))

    assert error(seen[""]) < 0.05
    assert error({name: [value / 20 for value in own] for name, own in seen[""].items()}) > 2 * error(seen[""])


def test_without_vnni_the_largest_products_do_not_saturate():
    code = """
import torch
from scnn.engine import int8
int8.has_vnni = lambda: False
layer = torch.nn.Conv2d(32, 32, 3).requires_grad_(False)
layer.weight.fill_(1)
images = torch.full((1, 32, 5, 5), 255, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
print(int8.Int8Convolution(layer).of_levels(images).mean().item())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert float(printed) == pytest.approx(255 * 32 * 9, rel=1e-5)


def test_training_calibrates_and_so_does_asking_for_int8_without_ranges(trained, tmp_path, capsys):
    words = ["evaluate", "engine=compiled", "precision=int8", "json=true", f"outputs={tmp_path}"]
    call(*words, f"checkpoint={trained['checkpoint']}")
    scores = json.loads(capsys.readouterr().out)
    assert scores["precision"] == "int8" and scores["mean_iou"] == pytest.approx(trained["mean_iou"], abs=3)
    stored = torch.load(trained["checkpoint"], weights_only=True)
    del stored["scnn"]["run"]["calibration"]
    torch.save(stored, older := tmp_path / "older.ckpt")
    call(*words, f"checkpoint={older}")
    assert json.loads(capsys.readouterr().out)["mean_iou"] == pytest.approx(scores["mean_iou"])
    frames = snippets(1, 16, 32)[0].movedim(1, -1).to(torch.uint8)
    with_ranges, without_ranges = (
        list(scnn.load(path, precision="int8", cache=tmp_path / "cache").stream(frames))
        for path in (trained["checkpoint"], older)
    )
    assert len(with_ranges) == 16 and without_ranges == with_ranges
    stored["scnn"]["run"]["data"]["root"] = str(tmp_path / "gone")
    torch.save(stored, moved := tmp_path / "moved.ckpt")
    assert "init=CHECKPOINT trainer.max_epochs=0" in refusal(*words, f"checkpoint={moved}")
    again = [*trained["overrides"], "scnn.m=null", f"init={older}", "trainer.max_epochs=0", "wandb.mode=disabled"]
    call("train", *QUICK, *again, "engine=compiled", "precision=int8", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    assert (result["precision"], result["mean_iou"]) == ("int8", pytest.approx(scores["mean_iou"]))
    assert "engine=compiled" in refusal("evaluate", f"checkpoint={older}", "engine=eager", "precision=int8")


@torch.no_grad()
def test_the_peers_run_the_same_network():
    model, frames = detector("vgg11", 32, 0.125, m=None), snippets(1, 16, 32).movedim(1, 0)
    wanted, contenders = (
        model.stages.raw(model.stages.encode(frames)),
        list(peers.contenders(model, frames, "float32", pytest.fail)),
    )
    assert {peer.name.partition(",")[0] for peer in contenders} == {"ONNX Runtime", "OpenVINO"}
    for peer in contenders:
        assert relative_error(torch.tensor(peer.call()), wanted[: peer.frames]) < 1e-4
