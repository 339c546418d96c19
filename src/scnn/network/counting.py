"""The arithmetic of a network's convolutions."""

import torch
from torch import Tensor, nn

from scnn.network.modes import modes_restored


def multiplications(network: nn.Module, example: Tensor) -> list[tuple[nn.Conv2d, int]]:
    """List each convolution with its count for one image, in the order in which they run."""
    counts: list[tuple[nn.Conv2d, int]] = []

    def count(layer: nn.Conv2d, _: object, output: Tensor) -> None:
        counts.append((layer, layer.weight.numel() * output.shape[2:].numel()))

    hooks = [layer.register_forward_hook(count) for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    try:
        with modes_restored(network), torch.no_grad():
            network.eval()(example[:1])
    finally:
        for hook in hooks:
            hook.remove()
    return counts
