"""What heads share whose cells compete in one softmax, beside a fixed logit of 0 for "no target"."""

import torch
from torch import Tensor
from torch.nn import functional as F


def cell_places(offsets: Tensor) -> Tensor:
    """Turn offsets [F, H, W, 2] from the cells' centres, in cells, into places in fractions of the frame."""
    height, width = offsets.shape[1:3]
    x = (torch.arange(width, device=offsets.device) + 0.5 + offsets[..., 0]) / width
    y = (torch.arange(height, device=offsets.device)[:, None] + 0.5 + offsets[..., 1]) / height
    return torch.stack([x, y], -1)


def cells_around(places: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return the four cells [F, 4] around each place and their bilinear shares, so that a near miss answers well."""
    (rows, row_shares), (columns, column_shares) = _neighbours(places[:, 1], height), _neighbours(places[:, 0], width)
    cells = (rows[:, :, None] * width + columns[:, None]).flatten(1)
    return cells, (row_shares[:, :, None] * column_shares[:, None]).flatten(1)


def _neighbours(position: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    place = (position * cells - 0.5).clamp(0, cells - 1)
    low, beyond = place.floor().long(), place.frac()
    return torch.stack([low, (low + 1).clamp_max(cells - 1)], 1), torch.stack([1 - beyond, beyond], 1)


def choice_loss(logits: Tensor, cells: Tensor, shares: Tensor, present: Tensor) -> Tensor:
    """Return the cross-entropy [F] of logits [F, H * W]."""
    return F.softplus(logits.logsumexp(1)) - present * (logits.gather(1, cells) * shares).sum(1)


def _largest_around(logits: Tensor) -> Tensor:
    """Return the maximum of the 3x3 cells around each. On one channel, max_pool2d takes many times as long."""
    padded = F.pad(logits, (1, 1, 1, 1), value=-torch.inf)
    across = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return across[:, :-2].maximum(across[:, 1:-1]).maximum(across[:, 2:])


def peaks(logits: Tensor, values: Tensor, count: int) -> Tensor:
    """Return the `count` best local maxima of logits [F, H, W], as rows [F, count, D + 1].

    A row is the mean of values [F, H, W, D] over the 3x3 cells there, by their chances, and then their summed chance.
    """
    height, width = logits.shape[1:]
    flat = logits.flatten(1)
    is_peak = (_largest_around(logits) <= logits).flatten(1)
    best = (flat - 100 * ~is_peak).topk(min(count, height * width)).indices
    steps = torch.arange(9, device=logits.device)
    rows, columns = best[..., None] // width + steps // 3 - 1, best[..., None] % width + steps % 3 - 1
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    cells = (rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)).flatten(1)
    near = flat.gather(1, cells).view_as(rows).masked_fill(~inside, -torch.inf)
    chances = (near.logsumexp(2) - F.softplus(flat.logsumexp(1, keepdim=True))).exp() * is_peak.gather(1, best)
    picked = values.flatten(1, 2).gather(1, cells[..., None].expand(-1, -1, values.shape[-1])).unflatten(1, (-1, 9))
    return torch.cat([(near.softmax(2)[..., None] * picked).sum(2), chances[..., None]], -1)
