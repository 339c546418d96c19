"""MobileNetV2, with torchvision's names for its weights."""

from torch import Tensor, nn

from scnn.network.backbones.parts import initialise, scaled

# Expansion, channels, blocks and stride of each stage.
STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    """Expands the channels, convolves each by itself, and projects them back."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.conv = nn.Sequential(
            *([_unit(inputs, hidden, 1)] if expansion > 1 else []),
            _unit(hidden, hidden, 3, stride, groups=hidden),
            nn.Conv2d(hidden, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        """Add the input to the result where their shapes agree."""
        return features + self.conv(features) if self.has_shortcut else self.conv(features)


class MobileNetV2(nn.Module):
    """MobileNetV2 without its classifier. `channel_factor` scales every layer's width."""

    def __init__(self, channel_factor: float = 1.0) -> None:
        super().__init__()
        inputs = scaled(32, channel_factor)
        self.features = nn.Sequential(_unit(3, inputs, 3, 2))
        for expansion, channels, blocks, stride in STAGES:
            for index in range(blocks):
                self.features.append(
                    InvertedResidual(inputs, scaled(channels, channel_factor), 1 if index else stride, expansion)
                )
                inputs = scaled(channels, channel_factor)
        self.features.append(_unit(inputs, scaled(1280, channel_factor), 1))
        initialise(self)

    def forward(self, frames: Tensor) -> Tensor:
        """Turn images [B, 3, H, W] into their last feature map."""
        return self.features(frames)
