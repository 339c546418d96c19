"""Small detectors and snippets for the tests."""

import math
from collections import OrderedDict
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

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


class Awkward(nn.Module):
    """Layers that the kernels lack, and some that need the whole map."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 6, 3, 2)
        self.odd = nn.Conv2d(6, 5, (1, 3), padding="same")
        self.from_odd = nn.Conv2d(5, 6, 3, padding=2, dilation=2)
        self.grouped = nn.Conv2d(12, 12, 3, padding=1, groups=3)
        self.gate = nn.Conv2d(12, 12, 1)
        self.dilated = nn.Conv2d(12, 12, 3, padding=2, dilation=2)
        self.by_halves = nn.Conv2d(6, 6, 3, padding=1)
        self.norm = nn.GroupNorm(2, 12)
        self.last = nn.Conv2d(12, 24, 2, 2)

    def forward(self, frames):
        maps = F.gelu(self.first(F.pad(frames, (0, 1, 0, 1))))
        maps = torch.cat([maps, self.from_odd(self.odd(maps)).sigmoid()], 1)
        maps = self.grouped(F.avg_pool2d(maps, 2))
        gated = maps * self.gate(maps.mean((2, 3), keepdim=True)).sigmoid()
        maps = F.relu(self.dilated(maps) + gated)
        maps = self.by_halves(maps.reshape(-1, 6, maps.shape[2], maps.shape[3])).reshape_as(maps)
        return self.last(F.max_pool2d(self.norm(maps), 3, 1, 1))


class FrozenNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.register_buffer("variance", 0.5 + torch.rand(channels))
        self.register_buffer("bias", 0.1 * torch.randn(channels))

    def forward(self, maps):
        return maps * self.variance.reshape(1, -1, 1, 1).rsqrt() + self.bias.reshape(1, -1, 1, 1)


class SamePadding(nn.Conv2d):
    def forward(self, maps):
        across, down = (max((math.ceil(side / 2) - 1) * 2 + 3 - side, 0) for side in reversed(maps.shape[2:]))
        padded = F.pad(maps, (across // 2, across - across // 2, down // 2, down - down // 2))
        return F.conv2d(padded, self.weight, self.bias, self.stride)


class Library(nn.Module):
    """The habits of model libraries: checks of sizes, padding that depends on them, frozen norms and several maps."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(SamePadding(3, 16, 3, 2), FrozenNorm(16), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), FrozenNorm(16), nn.ReLU())
        self.down = nn.Sequential(SamePadding(16, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU())

    def forward(self, frames, with_fine=True):
        if frames.shape[1] != 3 or frames.ndim != 4:
            raise ValueError("it takes RGB")
        fine = self.block(self.stem(frames))
        coarse = self.down(fine)
        return OrderedDict(fine=fine, coarse=coarse) if with_fine else coarse


class Moody(nn.Module):
    """A classifier that no tracer can follow."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.classifier = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1), nn.Linear(8, 2)
        self.relu = nn.ReLU()

    def forward(self, frames):
        maps = self.relu(self.first(frames))
        maps = self.relu(self.second(maps if maps.max() < 1e6 else maps / 2))
        return self.classifier(maps.mean((2, 3)))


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


def moving_squares(count, span, height, width):
    """Still pictures, each crossed by a square of noise that also touches the edges. Returns uint8 [B, n, 3, H, W]."""
    generator = torch.Generator().manual_seed(0)
    stills = F.interpolate(snippets(count, 1)[:, 0].float(), (height, width)).byte()
    frames = stills[:, None].repeat(1, span, 1, 1, 1)
    for number, (y, x) in enumerate(np.linspace((0, 0), (height - 6, width - 6), span).round().astype(int)):
        frames[:, number, :, y : y + 6, x : x + 6] = torch.randint(256, (count, 3, 6, 6), generator=generator)
    return frames.movedim(2, -1).contiguous().movedim(-1, 2)


def sparse_detector(backbone, size=(78, 94), head="box.GridHead", stride=4, **scheme):
    description = BACKBONES[backbone] | {"channel_factor": 0.25} if backbone in BACKBONES else {"_target_": backbone}
    is_point = head.startswith("point")
    spec = DetectorSpec(
        description,
        *size,
        head={"_target_": f"scnn.tasks.{head}", "hidden": 32},
        task={"_target_": "scnn.tasks.point.PointTask" if is_point else "scnn.tasks.box.BoxTask"},
        scheme={"_target_": "scnn.schemes.Sparse", "N": 5, "margin": 1} | scheme,
        stride=stride,
    )
    detector = Detector(spec)
    return calibrate(detector, lambda: detector(moving_squares(3, 2, *size)))


def relative_error(found, wanted):
    return ((found.double() - wanted.double()).norm() / wanted.double().norm()).item()
