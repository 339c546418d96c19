"""Two frames share one pass through the backbone, as six channels."""

from torch import nn

from scnn.schemes import Scheme
from scnn.schemes.change import widen_first_convolution


class Pairs(Scheme):
    span = 2  # frames in a snippet
    ceiling = 2.0  # the most speed-up that this can bring

    def adapt(self, backbone, shape):
        """Let the backbone take a second frame, and add a layer that makes two maps of its one."""
        widen_first_convolution(backbone, 3)
        channels = shape[0]
        self.unmix = nn.Conv2d(channels, 2 * channels, 1)
        return shape

    def encode(self, frames, scale, shift):
        """Turn snippets [B, 2, 3, H, W] into images [B, 6, H, W]. A clip of one frame shows it twice."""
        pairs = frames.expand(-1, 2, -1, -1, -1)
        return (pairs * scale + shift).flatten(1, 2)

    def spread(self, features, first):
        """Turn maps [B, C, H, W] into one for each frame, [B * 2, C, H, W], and run the head's first layer."""
        maps = self.unmix(features).relu().unflatten(1, (2, -1))
        return first(maps.flatten(0, 1))
