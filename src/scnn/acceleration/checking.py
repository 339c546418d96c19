"""Checks that a copy of a model, or its graph, gives what the model gives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from scnn.engine.runner import LARGEST_ERROR, relative_error
from scnn.errors import UserError
from scnn.network.modes import modes_restored

NOISE_SHARE = 0.25


def other_frames(frames: Tensor, count: int) -> Tensor:
    """Return frames like these that differ from them and from each other, so that a stale or mixed result shows."""
    chosen = frames[torch.arange(count) % len(frames)]
    noise = torch.rand(chosen.shape, generator=torch.Generator().manual_seed(count)).to(frames.device)
    brightest = frames.abs().max().item() or 1  # an example may be all zeros
    return torch.lerp(chosen.float(), noise * brightest, NOISE_SHARE).to(frames.dtype)


def outputs_of(network: Callable[[Tensor], Any], frames: Tensor) -> Any:
    """Run a network on a copy of the frames, always with the same random numbers."""
    with torch.random.fork_rng([frames.device] if frames.is_cuda else []):
        torch.default_generator.manual_seed(0)
        return network(frames.clone())


def gives(network: Callable[[Tensor], Any], frames: Tensor, expected: Any) -> bool:
    """Tell whether a network gives the expected tensors for these frames, to within rounding."""
    try:
        pairs = zip(tree_leaves(outputs_of(network, frames)), tree_leaves(expected), strict=True)
        return all(_is_close(ours, theirs) for ours, theirs in pairs if isinstance(theirs, Tensor))
    except UserError:
        raise
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError):  # as where the shapes do not fit
        return False


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = LARGEST_ERROR[torch.bfloat16 if theirs.dtype == torch.bfloat16 else torch.float32]
    error = relative_error(ours.nan_to_num(0, 0, 0), theirs.nan_to_num(0, 0, 0))
    return ours.shape == theirs.shape and error <= tolerance


def is_watched(layer: nn.Module) -> bool:
    """Tell whether a layer has a hook that must see each call. A convolution's pre-hook only computes its weights."""
    return bool(layer._forward_hooks or (layer._forward_pre_hooks and not isinstance(layer, nn.Conv2d)))


def require_faithful_copy(model: nn.Module, copy: nn.Module, frames: Tensor) -> None:
    """Refuse a model whose hooks keep their results in the model itself, where its copy would not find them."""
    if not any(map(is_watched, model.modules())):
        return
    frames = other_frames(frames, 2)
    with modes_restored(model):
        expected = outputs_of(model.eval(), frames)
    if not gives(copy, frames, expected):
        raise UserError(
            "a copy of the model gives other outputs than the model. If a hook stores its results in the model, "
            "register a method of the model as that hook, and not a closure"
        )
