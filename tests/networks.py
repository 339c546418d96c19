"""Small detectors and snippets for the tests."""

from functools import cache

import numpy as np
import torch
from torch import nn

from scnn.data import demo
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec
from scnn.video.frames import resize

rendered = cache(demo.render)
BACKBONES = {
    "vgg11": {"_target_": "scnn.network.backbones.VGG", "depths": [1, 1, 2, 2, 2]},
    "vgg16": {"_target_": "scnn.network.backbones.VGG", "depths": [2, 2, 3, 3, 3]},
    "resnet18": {"_target_": "scnn.network.backbones.ResNet", "depths": [2, 2, 2, 2]},
    "resnet34": {"_target_": "scnn.network.backbones.ResNet", "depths": [3, 4, 6, 3]},
    "mobilenet_v2": {"_target_": "scnn.network.backbones.MobileNetV2"},
}


def snippets(count=1, span=16, side=64):
    """uint8 [count, span, 3, side, side]."""
    clips = [rendered("car", seed, span)[0] for seed in range(count)]
    return torch.from_numpy(np.array([[resize(frame, side, side) for frame in clip] for clip in clips])).movedim(-1, 2)


def calibrate(network, run):
    """Give each batch norm real statistics and uneven parameters, as training would."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.normal_(layer.bias, 0.2, 0.1)
    with torch.no_grad():
        network.train()
        run()
    return network.eval()


def spec_of(backbone, side, head="SingleCellHead", stride=None, **scheme):
    return DetectorSpec(
        backbone,
        side,
        side,
        head={"_target_": f"scnn.tasks.box.{head}", "hidden": 32},
        scheme={"_target_": "scnn.schemes.Snippet", **scheme},
        stride=stride,
    )


def detector(backbone="resnet18", side=64, factor=0.25, **settings):
    built = Detector(spec_of(BACKBONES[backbone] | {"channel_factor": factor}, side, **settings))
    return calibrate(built, lambda: built(snippets(8, 2, side).flatten(0, 1)[:, None]))


def relative_error(found, wanted):
    return ((found.double() - wanted.double()).norm() / wanted.double().norm()).item()
