"""Ordinary CNNs with torchvision's parameter names, ending at their last feature map."""

from scnn.network.backbones.mobilenet import MobileNetV2
from scnn.network.backbones.resnet import ResNet
from scnn.network.backbones.vgg import VGG

__all__ = ["VGG", "MobileNetV2", "ResNet"]
