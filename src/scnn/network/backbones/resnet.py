"""ResNet, with plain or bottleneck blocks."""

from collections.abc import Sequence

from torch import Tensor, nn

from scnn.network.backbones.parts import initialise, scaled


class Block(nn.Module):
    """A residual block whose convolutions are given as (outputs, kernel, stride)."""

    def __init__(self, inputs: int, convolutions: Sequence[tuple[int, int, int]]) -> None:
        super().__init__()
        self.depth = len(convolutions)
        channels = inputs
        for number, (outputs, kernel, step) in enumerate(convolutions, 1):
            self.add_module(f"conv{number}", nn.Conv2d(channels, outputs, kernel, step, kernel // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            channels = outputs
        stride = max(step for *_, step in convolutions)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or channels != inputs:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
            )
        self.relu = nn.ReLU(inplace=True)

    def forward(self, features: Tensor) -> Tensor:
        """Run the convolutions, and add the shortcut before the last ReLU."""
        shortcut = self.downsample(features)
        for number in range(1, self.depth + 1):
            features = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(features))
            features = self.relu(features if number < self.depth else features + shortcut)
        return features


class ResNet(nn.Module):
    """`depths` counts the blocks of each stage."""

    def __init__(self, depths: Sequence[int], bottleneck: bool = False, channel_factor: float = 1.0) -> None:
        super().__init__()
        inputs = scaled(64, channel_factor)
        self.conv1 = nn.Conv2d(3, inputs, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(inputs)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for stage, depth in enumerate(depths):
            channels, blocks = scaled(64 << stage, channel_factor), nn.Sequential()
            for index in range(depth):
                stride = 2 if stage and not index else 1
                if bottleneck:
                    convolutions = [(channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)]
                else:
                    convolutions = [(channels, 3, stride), (channels, 3, 1)]
                blocks.append(Block(inputs, convolutions))
                inputs = convolutions[-1][0]
            self.add_module(f"layer{stage + 1}", blocks)
        initialise(self)

    def forward(self, frames: Tensor) -> Tensor:
        """Turn images [B, 3, H, W] into their last feature map."""
        for layer in self.children():
            frames = layer(frames)
        return frames
