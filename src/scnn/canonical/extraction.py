"""From N frames to one canonical form."""

import math
import warnings

import torch
from torch import Tensor

from scnn.canonical.form import Canonical, mix, total, widen
from scnn.errors import UserError

ICA_ITERATIONS = 10


def extract(frames: Tensor, m: int = 8, *, ica: bool = False, seed: int = 0) -> Canonical:
    """Model snippets [B, N, C, H, W] with m sources, 1 <= m <= N - 1.

    The sources are the principal ones unless `ica` is set. The rotation changes no unmixed output of a network
    with batch norm, and it costs a trip to the host.

    >>> frames = torch.rand(1, 4, 3, 8, 8)
    >>> torch.allclose(extract(frames, m=3).unmix(), frames, atol=1e-5)
    True
    """
    if frames.dim() < 3:
        raise UserError(f"frames must be [B, N, C, H, W], not {list(frames.shape)}")
    if not 1 <= m < frames.shape[1]:
        raise UserError(f"m must be from 1 to N - 1 = {frames.shape[1] - 1}, not {m}")
    return onto(frames, find_sources(frames, m, ica=ica, seed=seed))


def find_sources(frames: Tensor, m: int, *, ica: bool = False, seed: int = 0) -> Tensor:
    """Return the m strongest white sources [B, N, m] of snippets [B, N, ...], rotated by FastICA if `ica` is set.

    They carry no gradient, since the eigenvectors of a frozen snippet have none.
    """
    with torch.autocast(frames.device.type, enabled=False):
        sources = principal_sources(_gram(_centred(frames.detach())[1]), m)
    return rotate_to_independent(sources, seed) if ica else sources


def onto(frames: Tensor, sources: Tensor, *, with_noise: bool = True) -> Canonical:
    """Project snippets [B, N, ...] onto white sources [B or 1, N, m], and return their form.

    The noise is what the sources leave unexplained. The `projection` rule has no use for it.
    """
    dtype = frames.dtype if frames.is_floating_point() else torch.float32
    with torch.autocast(frames.device.type, enabled=False):
        mean, centred = _centred(frames)
        sources = sources.to(centred.dtype).expand(len(frames), -1, -1)
        sens = mix(sources.mT / frames.shape[1], centred)
        noise_var = None
        if with_noise:
            residuals = mix(sources, sens).sub_(centred)
            noise_var = (total(residuals.square_()) / frames.shape[1]).to(dtype)
    return Canonical(mean.to(dtype), sens.to(dtype), noise_var, sources)


def _centred(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return each snippet's mean, and its frames' differences from that, in at least float32."""
    values = widen(frames)
    mean = total(values) / frames.shape[1]
    return mean, values - mean.unsqueeze(1)


def cosine_sources(span: int, m: int, device: torch.device | None = None) -> Tensor:
    """Return the m slowest cosines over the frames, [N, m]. They are white, and the same for any footage."""
    times = torch.arange(span, dtype=torch.float64, device=device) + 0.5
    waves = torch.arange(1, m + 1, device=device)
    return (math.sqrt(2) * torch.cos(math.pi / span * times[:, None] * waves)).float()


def _gram(centred: Tensor) -> Tensor:
    flat = (centred.movedim(2, -1) if centred.stride(2) == 1 else centred).flatten(2)
    # Short float32 sums, added in float64: one long sum blurs the weak sources, and is slow on a GPU.
    parts = flat.unflatten(2, (math.gcd(flat.shape[2], 64), -1)).transpose(1, 2)
    if not parts.is_cpu:
        return (parts @ parts.mT).sum(1, dtype=torch.float64)
    # One product would first copy the frames, which costs a CPU more than this loop.
    gram = torch.stack([snippet @ snippet.mT for snippet in parts]).sum(1, dtype=torch.float64)
    if not gram.isfinite().all():
        raise UserError("the frames hold NaN or infinite values")
    return gram


def principal_sources(gram: Tensor, m: int) -> Tensor:
    """Return the m strongest zero-mean, unit-variance sources [B, N, m] for a float64 Gram matrix of frames."""
    span = gram.shape[-1]
    gram = gram - gram.mean(-1, keepdim=True)
    gram = gram - gram.mean(-2, keepdim=True)
    trace = gram.diagonal(dim1=-2, dim2=-1).sum(-1)[:, None, None]
    # The constant vector gets eigenvalue -1, so it ranks last even among a frozen snippet's zeros.
    vectors = torch.linalg.eigh(gram / torch.where(trace > 0, trace, 1) - 1 / span).eigenvectors
    sources = vectors.flip(-1)[..., :m] * math.sqrt(span)
    # Eq. 14 sees the signs, which the solver leaves open.
    return sources * sources.gather(1, sources.abs().argmax(1, keepdim=True)).sign()


def rotate_to_independent(sources: Tensor, seed: int) -> Tensor:
    """Rotate white sources [B, N, m] by FastICA."""
    import numpy as np
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    rotations = []
    with warnings.catch_warnings():
        # Each iterate is a valid rotation, and N samples seldom converge.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for snippet in sources.cpu().numpy():
            fitted = FastICA(whiten=False, max_iter=ICA_ITERATIONS, tol=1e-2, random_state=seed).fit(snippet)
            left, _, right = np.linalg.svd(fitted.components_)  # exactly orthogonal, even after a singular step
            rotations.append((left @ right).T)
    return sources @ torch.from_numpy(np.stack(rotations)).to(sources)
