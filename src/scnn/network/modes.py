"""Running a network in another mode for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def modes_restored(network: nn.Module) -> Iterator[None]:
    """Give each layer its own mode back afterwards. `network.train(mode)` would thaw a frozen batch norm."""
    modes = {layer: layer.training for layer in network.modules()}
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
