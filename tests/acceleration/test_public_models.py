"""Models of torchvision, timm and transformers, accelerated. `make zoo` runs these in an environment that has them."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from footage import write_video
from networks import calibrate, moving_squares, relative_error
from torch.utils._pytree import tree_leaves

import scnn

timm = pytest.importorskip("timm", reason="run make zoo")
torchvision = pytest.importorskip("torchvision", reason="run make zoo")
transformers = pytest.importorskip("transformers", reason="run make zoo")

EXAMPLE = Path(__file__).parents[2] / "examples/pretrained/detr.py"
detection, segmentation = torchvision.models.detection, torchvision.models.segmentation
# Random weights give many boxes of nearly one score, whose order is chance, so only the likeliest few are kept.
RANDOM = {"weights_backbone": None, "num_classes": 3, "detections_per_img": 3, "score_thresh": 0.0}
MODELS = {
    "detr": lambda: transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"),
    "fcos": lambda: detection.fcos_resnet50_fpn(min_size=96, max_size=128, **RANDOM),
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(**RANDOM),
    "deeplab": lambda: segmentation.deeplabv3_resnet50(weights_backbone=None),
    "resnet": lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig()),
    "tf_efficientnet": lambda: timm.create_model("tf_efficientnet_lite0"),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_it_gives_what_the_model_gives(name, cache):
    model, frames = MODELS[name]().eval(), moving_squares(1, 6, 78, 94)[0].contiguous() / 255
    backbone = getattr(model, "backbone", model)
    calibrate(backbone, lambda: backbone(torch.rand(8, 3, 78, 94)))

    def error(found, wanted):
        return max(map(relative_error, tree_leaves(found), tree_leaves(wanted)))

    for settings in ({"threshold": -1}, {"scheme": "snippet", "m": 3}):
        fast = scnn.accelerate(model, frames, N=4, cache=cache, **settings)
        assert error(fast(frames), model(frames)) < 1e-4
    kernels, reference = (
        scnn.accelerate(model, frames, N=4, engine=engine, cache=cache) for engine in ("auto", "eager")
    )
    assert error(kernels(frames), reference(frames)) < 1e-4


def test_the_example_prints_a_line_for_each_frame(elsewhere, monkeypatch, capsys):
    video = write_video(elsewhere / "street.mp4", moving_squares(1, 20, 96, 128)[0].movedim(1, -1).numpy())
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(video)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert len(capsys.readouterr().out.splitlines()) == 20
