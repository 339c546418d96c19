"""CUDA tensors without a GPU. They have a device and a shape but no values, so reading one is an error."""

import ctypes
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

GPU = torch.device("cuda", 0)
CUDA, META = 1, 14  # their numbers in c10::DeviceType
aten = torch.ops.aten
WAITING_OPERATIONS = (aten._linalg_eigh, aten._linalg_check_errors, aten._local_scalar_dense, aten.nonzero)


class HostWait(AssertionError):
    pass


class NoWaiting(TorchDispatchMode):
    """Refuses what makes the host wait for a GPU, and what a CUDA graph therefore cannot hold."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in WAITING_OPERATIONS and not args[0].is_cpu:
            raise HostWait(operation)
        result = operation(*args, **kwargs or {})
        tensors = [value for value in tree_leaves((args, result)) if isinstance(value, torch.Tensor)]
        is_copy = operation.overloadpacket in (aten._to_copy, aten.copy_, aten.to, aten.index)
        if is_copy and len({tensor.device for tensor in tensors}) > 1:
            raise HostWait(f"{operation} copies between the host and the device")
        return result


@contextmanager
def fake_gpu():
    """A build of torch without CUDA has no guard for that device, so it borrows the idle one of `meta`."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * (META + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    real_guard, guards[CUDA] = guards[CUDA], guards[META]
    autocast = torch.autocast

    def autocast_except_on_meta(device_type, *args, **kwargs):
        return nullcontext() if device_type == "meta" else autocast(device_type, *args, **kwargs)

    try:
        with (
            FakeTensorMode(allow_non_fake_inputs=True),
            patch("torch.autocast", autocast_except_on_meta),
            patch("torch.nn.Module._apply", _replace_weights),
        ):
            yield
    finally:
        guards[CUDA] = real_guard


def moved(values, device):
    return tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device=device), values)


def _replace_weights(module, convert):
    """`Module.to` changes its weights in place, which fake tensors do not allow."""
    for layer in module.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, nn.Parameter(convert(weight), weight.requires_grad))
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, convert(buffer))
    return module


def move_weights(module, device):
    """Do what `module.cuda()` does: a tensor that is neither a parameter nor a buffer stays behind."""
    return _replace_weights(module, lambda tensor: moved(tensor, device))
