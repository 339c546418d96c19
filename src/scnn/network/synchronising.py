"""Batch norm over all processes, for an ordinary CNN on plain images."""

from typing import Any

from torch import Tensor, distributed
from torch.nn import functional as F
from torch.nn.modules._functions import SyncBatchNorm
from torch.overrides import TorchFunctionMode

from scnn.canonical.form import Canonical
from scnn.network.normalisation import NormSettings, batch_norm


class SynchronisedBatchNorm(TorchFunctionMode):
    """Inside this context, batch norm takes its statistics over all processes of the default group.

    torch's way replaces the layers. That would drop what a subclass adds, as timm's add an activation.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run each of torch's functions as it is, except batch norm in training."""
        kwargs = kwargs or {}
        if function is F.batch_norm and (settings := NormSettings(*args[1:], **kwargs)).training:
            return _normalise(args[0], settings)
        return function(*args, **kwargs)


def _normalise(images: Tensor, settings: NormSettings) -> Tensor:
    if not images.is_cuda:  # torch's kernels are for GPUs. A form without sources is just the images.
        return batch_norm(Canonical.constant(images), settings, synchronised=True).mean
    return SyncBatchNorm.apply(
        images,
        settings.weight,
        settings.bias,
        settings.running_mean,
        settings.running_var,
        settings.eps,
        settings.momentum,
        distributed.group.WORLD,
        distributed.get_world_size(),
    )
