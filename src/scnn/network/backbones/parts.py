"""What the built-in backbones share."""

from torch import nn


def scaled(channels: int, channel_factor: float) -> int:
    """Scale a layer's width, to a multiple of 8."""
    return max(8, round(channels * channel_factor / 8) * 8)


def initialise(network: nn.Module) -> None:
    """Give each convolution He's initial weights."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
