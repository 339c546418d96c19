"""The projection rule: unmix, apply a function to each frame, and project back onto the sources."""

import torch
from torch import Tensor

from scnn.canonical.form import Canonical, mix, total


def project(frames: Tensor, sources: Tensor) -> Canonical:
    """Return the least-squares form of frames [B, N, ...] over white sources [B, N, m]."""
    with torch.autocast(frames.device.type, enabled=False):  # on CUDA it would widen the sum, and so every map
        mean = total(frames) / frames.shape[1]
    # Centred first: in bfloat16 the sources do not sum to exactly zero, and the mean would leak into them.
    sens = mix(sources.mT / frames.shape[1], frames - mean.unsqueeze(1))
    return Canonical(mean, sens, None, sources)
