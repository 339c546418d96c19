"""`input=change`: what a frame has that its snippet's mean has not."""

import torch
from torch import Tensor, nn

from scnn.canonical.form import Canonical, total
from scnn.errors import UserError

INPUTS = ("rgb", "change")
GAIN = 3  # differences are faint beside the frames themselves


def widen_first_convolution(backbone: nn.Module, added: int) -> None:
    """Give the first convolution more input channels, with zero weights, so that a pretrained one starts as it was."""
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    first = next((layer for layer in convolutions if layer.in_channels == 3), None)
    if first is None or first.groups != 1:
        raise UserError("the backbone has no ordinary convolution of the three colours to widen; use input=rgb")
    first.weight = nn.Parameter(nn.functional.pad(first.weight.detach(), (0, 0, 0, 0, 0, added)))
    first.in_channels += added


def mean_of(frames: Tensor) -> Tensor:
    """Return the mean [B, 1, 3, H, W] of snippets [B, n, 3, H, W]."""
    return total(frames).unsqueeze(1) / frames.shape[1]


def joined(*parts: Tensor) -> Tensor:
    """Join images [..., C, H, W] along their channels, which come last in memory."""
    return torch.cat([part.movedim(-3, -1) for part in parts], -1).movedim(-1, -3)


def form_with_change(form: Canonical) -> Canonical:
    """Add the channels of change to a form, whose sensitivities already are its frames' differences from their mean."""
    noise = None if form.noise_var is None else joined(form.noise_var, GAIN**2 * form.noise_var)
    mean = joined(form.mean, torch.zeros_like(form.mean))
    return Canonical(mean, joined(form.sens, GAIN * form.sens), noise, form.sources)
