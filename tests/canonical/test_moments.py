import json
import math
from pathlib import Path

import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.functional import jacobian

import scnn
from scnn import Canonical
from scnn.canonical.pooling import Window, max_pool

GOLDEN = json.loads(Path(__file__).with_name("max_relu_golden.json").read_text())["cases"]


def scalar_form(given, dtype):
    mean, sens, noise = (torch.tensor([given[key]], dtype=dtype) for key in ("mean", "sens", "noise"))
    return Canonical(mean, sens, noise.square())


def parts(form):
    return form.mean, form.sens, form.noise_var


def random_parts(*shape, m=3):
    values = torch.randn(shape), torch.randn(shape[0], m, *shape[1:]), torch.rand(shape) + 0.1
    return [value.double().requires_grad_() for value in values]


@pytest.mark.parametrize("dtype,tolerance", [(torch.float64, 1e-10), (torch.float32, 1e-5)])
@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_golden_values(case, dtype, tolerance):
    forms = [scalar_form(given, dtype) for given in case["inputs"]]
    found = scnn.maximum(forms[0], forms[1] if case["op"] == "max" else 0.0)
    wanted = scalar_form(case["expected"], torch.float64)
    deviation = max(form.variance().sqrt().item() for form in forms)
    for mine, theirs, scale in zip(parts(found), parts(wanted), (deviation, deviation, deviation**2), strict=True):
        torch.testing.assert_close(mine.double(), theirs, rtol=tolerance, atol=tolerance * scale / 10)


@pytest.mark.parametrize("rectify", [False, True])
def test_monte_carlo(rectify):
    a, b = (Canonical(*(part.detach() for part in random_parts(6))) for _ in range(2))
    shared = torch.randn(400_000, 3).double()

    def draw(form):
        return form.mean + shared @ form.sens.T + form.noise_var.sqrt() * torch.randn(len(shared), 6)

    drawn = draw(a).relu() if rectify else torch.maximum(draw(a), draw(b))
    found = scnn.maximum(a, 0.0 if rectify else b)
    torch.testing.assert_close(found.mean, drawn.mean(0), atol=0.015, rtol=0)
    torch.testing.assert_close(found.sens, drawn.T @ shared / len(shared), atol=0.02, rtol=0)
    torch.testing.assert_close(found.variance(), drawn.var(0), atol=0.01, rtol=0.015)


def test_gradcheck():
    assert gradcheck(lambda *given: parts(scnn.maximum(Canonical(*given), 0.3)), random_parts(2, 4))
    assert gradcheck(
        lambda *given: parts(scnn.maximum(Canonical(*given[:3]), Canonical(*given[3:]))),
        [*random_parts(2, 4), *random_parts(2, 4)],
    )
    assert gradcheck(
        lambda *given: parts(max_pool(Canonical(*given), Window.of(3, 2, 1))), random_parts(1, 1, 4, 3, m=2)
    )


def test_gradients_at_a_tie():
    a, b = random_parts(3), random_parts(3)
    b[0] = a[0].detach().clone().requires_grad_()
    assert gradcheck(lambda *given: parts(scnn.maximum(Canonical(*given[:3]), Canonical(*given[3:]))), [*a, *b])


def test_jacobian_is_the_corrected_equation_20():
    """A form is the vector (mean, sensitivities, noise deviation), as in the paper."""
    i, j = torch.tensor([0.4, 0.5, -0.3, 0.8, 0.6]).double(), torch.tensor([-0.2, -0.4, 0.9, 0.1, 0.3]).double()

    def form(vector):
        return Canonical(vector[:1], vector[None, 1:-1], vector[-1:] ** 2)

    def larger(vector):
        found = scnn.maximum(form(vector), form(j))
        return torch.cat([found.mean, found.sens[0], found.noise_var.sqrt()])

    out, gap, step = larger(i), i[0] - j[0], (i - j)[1:-1]
    theta = (step @ step + i[-1] ** 2 + j[-1] ** 2).sqrt()
    cdf, pdf = torch.special.ndtr(gap / theta), (-((gap / theta) ** 2) / 2).exp() / math.sqrt(2 * math.pi)
    excess = i[1:] @ i[1:] - j[1:] @ j[1:] - 2 * out[1:-1] @ step
    common = (i[0] + j[0] - 2 * out[0]) * pdf / theta - gap * excess * pdf / theta**3
    wanted = torch.empty(5, 5).double()
    wanted[0] = torch.cat([cdf[None], step * pdf / theta, i[-1:] * pdf / theta])
    wanted[1:-1, 0] = step * pdf / theta
    wanted[1:-1, 1:-1] = cdf * torch.eye(3) - step.outer(step) * gap * pdf / theta**3
    wanted[1:-1, -1] = -i[-1] * step * gap * pdf / theta**3
    wanted[-1, 0] = 2 * (i[0] - out[0]) * cdf + theta * pdf + excess * pdf / theta
    wanted[-1, 1:-1] = step * (2 * cdf * (1 - cdf) + common)
    wanted[-1, -1] = i[-1] * (2 * cdf + common)
    wanted[-1] /= 2 * out[-1]
    torch.testing.assert_close(jacobian(larger, i), wanted)


@pytest.mark.parametrize(
    "geometry", [(2, 2, 0, 1, False), (3, 2, 1, 1, False), (3, 2, 0, 1, True), (2, 1, 1, 2, False)]
)
def test_pooling_of_constants_is_ordinary_pooling(geometry):
    values = -torch.rand(2, 3, 8, 7)  # negative, so that padding with zeros would show
    pooled = max_pool(Canonical(values, torch.zeros(2, 2, 3, 8, 7)), Window.of(*geometry))
    assert torch.equal(pooled.mean, torch.nn.functional.max_pool2d(values, *geometry))
