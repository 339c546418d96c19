import pytest
import torch
from networks import snippets

import scnn


def unusual_snippets():
    frames = snippets(1, 16, 32).float()
    return {
        "moving": frames,
        "black": 0 * frames,
        "frozen": frames[:, :1].expand_as(frames),
        "fading": frames[:, :1] * torch.linspace(1, 0, 16).view(1, 16, 1, 1, 1),
        "repeated": frames[:, ::4].repeat_interleave(4, 1),
    }


@pytest.mark.parametrize("ica", [False, True])
@pytest.mark.parametrize("kind", ["moving", "black", "frozen", "fading", "repeated"])
def test_sources_are_white_and_the_variance_is_kept(kind, ica):
    frames = unusual_snippets()[kind]
    form = scnn.extract(frames, m=8, ica=ica)
    basis = torch.nn.functional.pad(form.sources[0], (1, 0), value=1)
    torch.testing.assert_close(basis.T @ basis / 16, torch.eye(9), atol=1e-5, rtol=0)
    torch.testing.assert_close(form.variance(), frames.var(1, correction=0), atol=0.02, rtol=1e-4)
    torch.testing.assert_close(scnn.extract(frames, m=15, ica=ica).unmix(), frames, atol=2e-3, rtol=0)


def test_the_form_is_the_best_of_its_rank():
    frames = snippets(1, 16, 32).double()
    left_out = torch.linalg.svdvals((frames - frames.mean(1)).flatten(2))[0, 4:].square().sum()
    torch.testing.assert_close((scnn.extract(frames, 4).unmix() - frames).square().sum(), left_out)


def test_ica_rotates_the_sources_and_is_seeded():
    frames = snippets(2, 16, 32).double()
    plain, rotated = scnn.extract(frames, 6), scnn.extract(frames, 6, ica=True, seed=3)
    assert not torch.allclose(plain.sources.abs(), rotated.sources.abs(), atol=0.1)
    assert torch.equal(rotated.sources, scnn.extract(frames, 6, ica=True, seed=3).sources)
    torch.testing.assert_close(plain.unmix(), rotated.unmix())


@pytest.mark.parametrize("m", [0, 16])
def test_m_must_lie_below_the_span(m):
    with pytest.raises(scnn.UserError, match="from 1 to N - 1"):
        scnn.extract(torch.rand(1, 16, 3, 4, 4), m)


def test_gradients_reach_the_frames():
    frames = torch.rand(1, 4, 1, 3, 3, requires_grad=True)
    form = scnn.extract(frames, 2)
    (form.unmix().sum() + form.noise_var.sum()).backward()
    assert frames.grad.isfinite().all() and frames.grad.any()
