"""VGG, with batch norm."""

from collections.abc import Sequence

from torch import Tensor, nn

from scnn.network.backbones.parts import initialise, scaled


class VGG(nn.Module):
    """VGG with batch norm. `depths` counts the convolutions before each of the five poolings."""

    def __init__(self, depths: Sequence[int], channel_factor: float = 1.0) -> None:
        super().__init__()
        self.features = nn.Sequential()
        inputs = 3
        for stage, depth in enumerate(depths):
            outputs = scaled(min(64 << stage, 512), channel_factor)
            for _ in range(depth):
                self.features.append(nn.Conv2d(inputs, outputs, 3, padding=1))
                self.features.append(nn.BatchNorm2d(outputs)).append(nn.ReLU(inplace=True))
                inputs = outputs
            self.features.append(nn.MaxPool2d(2))
        initialise(self)

    def forward(self, frames: Tensor) -> Tensor:
        """Turn images [B, 3, H, W] into their last feature map."""
        return self.features(frames)
