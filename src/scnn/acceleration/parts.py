"""The modules of a model that the frames enter."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from scnn.errors import UserError, first_line

INNER_SHARE = 0.9  # of a module's convolutions. If a module inside it has so much, that one is tried first


class PartCall(NamedTuple):
    """The arguments with which a model calls one of its modules. Their only tensor is the frames."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def frames(self) -> Tensor | None:
        """The frames [n, 3, H, W], or None if the call has any other tensors."""
        tensors = [value for value in tree_leaves(tuple(self)) if isinstance(value, Tensor)]
        has_frames = len(tensors) == 1 and tensors[0].dim() == 4 and tensors[0].shape[1] == 3
        return tensors[0] if has_frames and tensors[0].is_floating_point() else None

    def with_frames(self, frames: Any) -> "PartCall":
        """Return the same call for other frames."""
        return PartCall(*tree_map_only(Tensor, lambda _: frames, tuple(self)))


class Part(NamedTuple):
    """A module that the model calls once, with all the frames."""

    name: str  # as `named_modules` gives it, and so empty for the model itself
    call: PartCall
    multiplications: int  # of its convolutions

    @property
    def title(self) -> str:
        """Its name in a message."""
        return f"'{self.name}'" if self.name else "the whole model"


class _Counting(TorchFunctionMode):
    """Counts the multiplications of all convolutions, however they are called."""

    multiplications = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **kwargs or {})
        if function is torch.conv2d:
            weight = args[1] if len(args) > 1 else kwargs["weight"]
            self.multiplications += output.numel() * weight[0].numel()
        return output


def parts_of(model: nn.Module, frames: Tensor) -> list[Part]:
    """Run the model, and list the modules that take the frames and convolve. Each comes before those inside it."""
    counting, calls = _Counting(), defaultdict[str, list[Part | None]](list)

    def enter(name: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        call = PartCall(args, kwargs)
        if call.frames is None or len(call.frames) != len(frames):
            calls[name].append(None)
        else:  # with a copy of the frames, since the module may change them
            calls[name].append(Part(name, call.with_frames(call.frames.clone()), counting.multiplications))

    def leave(name: str, *_: Any) -> None:
        if (part := calls[name][-1]) is not None:
            calls[name][-1] = part._replace(multiplications=counting.multiplications - part.multiplications)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise UserError("the model is TorchScript, whose layers cannot be replaced; pass the Python model")
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        try:
            with counting:
                model(frames.clone())
        except Exception as error:
            raise UserError(f"the model cannot run on the example {list(frames.shape)}: {first_line(error)}") from error
    return [part for part, *later_calls in calls.values() if part and part.multiplications and not later_calls]


def candidates(parts: list[Part], name: str | None) -> list[Part]:
    """Return the part of this name. Without one, return them all, with the most convolutions first.

    A module that adds little to one inside it comes after it, so that as much of the model as possible stays as it is.
    """
    if name is not None:
        if named := [part for part in parts if part.name == name]:
            return named
        raise UserError(
            f"part={name!r} names no module that is called once, with the frames as its only tensor. "
            f"These are: {', '.join(repr(part.name) for part in parts) or 'none'}"
        )
    if not parts:
        raise UserError("no module of the model takes the frames [n, 3, H, W] as its only tensor, and convolves them")

    def rank(outer: Part) -> tuple[float, int]:
        inner = [part for part in parts if part is not outer and part.name.startswith(outer.name and f"{outer.name}.")]
        adds_little = any(part.multiplications >= INNER_SHARE * outer.multiplications for part in inner)
        return outer.multiplications * (INNER_SHARE if adds_little else 1), len(outer.name)

    return sorted(parts, key=rank, reverse=True)
