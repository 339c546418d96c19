import copy
import subprocess
import sys

import pytest
import torch
from networks import Library, relative_error
from torch import nn
from torch.nn import functional as F

import scnn
from scnn import Canonical


class Net(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def conv(outputs=4, kernel=3, **options):
    return nn.Conv2d(4, outputs, kernel, **{"padding": 1} | options)


def in_place(net, x):
    y = net.relu(net.a(x))
    alias = y
    y += net.b(x)
    net.relu(y)
    return alias * 2


LINEAR = {
    "strided": lambda: conv(6, (3, 2), stride=2, padding=(2, 0)),
    "dilated": lambda: conv(padding="same", dilation=2, bias=False),
    "grouped": lambda: conv(8, groups=4),
    "dense": lambda: nn.Sequential(nn.Flatten(), nn.Linear(4 * 6 * 7, 3)),
    "view": lambda: Net(lambda net, x: x.view(x.size(0), -1)),
    "average": lambda: nn.AvgPool2d(3, 2, 1),
    "average without padding": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "adaptive": lambda: nn.AdaptiveAvgPool2d((4, 3)),
    "mean": lambda: Net(lambda net, x: x.mean((2, 3), keepdim=True)),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: Net(lambda net, x: F.interpolate(x, size=(9, 9), mode="bilinear")),
    "concatenation": lambda: Net(lambda net, x: torch.cat([net.a(x), x], 1), a=conv()),
    "transposed": lambda: nn.ConvTranspose2d(4, 3, 2, 2),
    "scaling": lambda: Net(lambda net, x: 1 - x * 3 / 2),
    "padding": lambda: Net(lambda net, x: F.pad(x, (1, 0, 2, 0), value=2.0)),
}
NONLINEAR = {
    **{kind.__name__: kind for kind in (nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Hardswish, nn.Sigmoid)},
    "GroupNorm": lambda: nn.GroupNorm(2, 4),
    "layer_norm": lambda: Net(lambda net, x: F.layer_norm(x.permute(0, 2, 3, 1), (4,)).permute(0, 3, 1, 2)),
    "sigmoid": lambda: Net(
        lambda net, x: x * net.a(x.mean((2, 3), keepdim=True)).sigmoid(), a=conv(kernel=1, padding=0)
    ),
    "mul": lambda: Net(lambda net, x: x * x),
}
BOTH_RULES = {
    "in place": lambda: Net(in_place, a=conv(), b=conv(), relu=nn.ReLU(inplace=True)),
    "functional": lambda: Net(
        lambda net, x: F.max_pool2d(torch.relu(F.conv2d(x, net.a.weight, net.a.bias)), 2), a=conv()
    ),
    "dropout": lambda: nn.Sequential(conv(), nn.Dropout(0.5), nn.ReLU()),
    "reflected": lambda: conv(padding_mode="reflect"),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(conv()),
    "residual": lambda: Net(lambda net, x: F.relu(x + net.a(x), inplace=True), a=conv()),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_layers_are_exact_in_sources_and_noise(name):
    layer, frames = LINEAR[name]().double(), torch.randn(2, 5, 4, 6, 7).double()
    form = scnn.extract(frames, 2)
    found = scnn.convert(layer, "moments")(form)
    torch.testing.assert_close(found.unmix().flatten(0, 1), layer(form.unmix().flatten(0, 1)))
    weights = torch.autograd.functional.jacobian(layer, form.mean[:1], vectorize=True).reshape(-1, 4 * 6 * 7)
    torch.testing.assert_close(found.noise_var[0].flatten(), weights.square() @ form.noise_var[0].flatten())


@pytest.mark.parametrize("name", [*LINEAR, *NONLINEAR, *BOTH_RULES])
def test_full_rank_projection_is_the_original(name):
    cnn, frames = nn.Sequential(conv(), (LINEAR | NONLINEAR | BOTH_RULES)[name]()).eval(), torch.randn(2, 5, 4, 6, 7)
    found = scnn.convert(cnn, "projection")(scnn.extract(frames, 4)).unmix().flatten(0, 1)
    assert relative_error(found, cnn(frames.flatten(0, 1))) < 1e-5


@pytest.mark.parametrize("name", BOTH_RULES)
def test_moments_on_a_frozen_snippet_is_the_original(name):
    cnn, frame = BOTH_RULES[name]().eval(), torch.randn(2, 1, 4, 6, 7)
    found = scnn.convert(cnn, "moments")(scnn.extract(frame.expand(-1, 4, -1, -1, -1), 2)).unmix()
    assert relative_error(found[:, 3], cnn(frame[:, 0])) < 1e-5


@pytest.mark.parametrize("name", NONLINEAR)
def test_moments_refuses_what_it_has_no_formula_for(name):
    with pytest.raises(scnn.UserError, match=f"{name} at '1.*projection"):
        scnn.convert(nn.Sequential(conv(), NONLINEAR[name]()), "moments")


def on_a_slice(net, x):
    y = net.a(x)
    y[:, :2].sigmoid_()
    return y


def under_a_view(net, x):
    y = net.a(x)
    half = y.flatten(2)[:, :2]
    y.relu_()
    return half


def on_a_piece(net, x):
    first, second = net.a(x).chunk(2, 1)
    first.relu_()
    return torch.cat([first, second], 1)


def into_a_constant(net, x):
    total = torch.zeros_like(x)
    total.add_(net.a(x))
    return total


@pytest.mark.parametrize("function", [on_a_slice, under_a_view])
def test_an_in_place_change_through_a_view_is_refused(function):
    with pytest.raises(scnn.UserError, match="another view"):
        scnn.convert(Net(function, a=conv()), "projection")


@pytest.mark.parametrize("function", [on_a_piece, into_a_constant])
@torch.no_grad()
def test_other_in_place_changes_convert(function):
    cnn, frames = Net(function, a=conv()), torch.randn(1, 5, 4, 6, 7)
    found = scnn.convert(cnn, "projection", example=frames[0])(scnn.extract(frames, 4)).unmix()
    assert relative_error(found[0], cnn(frames[0])) < 1e-5


def test_convert_checks_itself_on_an_example():
    class Triple(nn.Module):
        def forward(self, x):
            return 3 * x

    scnn.register_rule(Triple)(lambda layer, form: form.affine(2.0))
    with pytest.raises(scnn.UserError, match="differs from the original by 33%"):
        scnn.convert(nn.Sequential(Triple()), example=torch.rand(2, 3, 4, 4))


@torch.no_grad()
def test_an_example_decides_what_depends_on_sizes():
    cnn, frames = Library().eval(), torch.randn(1, 5, 3, 21, 30)
    with pytest.raises(scnn.UserError, match="pass example="):
        scnn.convert(cnn)
    network = scnn.convert(cnn, example=frames[0])
    for snippet in (frames, frames[..., :16, :19]):  # the padding stays a function of the size
        found, wanted = network(scnn.extract(snippet, 4)), cnn(snippet[0])
        assert type(found) is type(wanted) and list(found) == ["fine", "coarse"]
        assert all(relative_error(found[name].unmix()[0], wanted[name]) < 1e-5 for name in wanted)


def test_another_branch_than_the_examples_is_refused():
    network = scnn.convert(Net(lambda net, x: -x if x.shape[3] > 6 else x), example=torch.rand(1, 4, 6, 7))
    with pytest.raises(scnn.UserError, match="traced for frames of another size"):
        network(scnn.extract(torch.rand(1, 3, 4, 6, 6), 1))


@pytest.mark.parametrize(
    "function,cause",
    [
        (lambda net, x: x if x.sum() > 0 else -x, "values of the pixels"),
        (lambda net, x: x / int(x.shape[0]), "number of frames"),
        (lambda net, x: torch.stack([frame * 2 for frame in x]), "loops over the frames"),
    ],
)
def test_what_cannot_be_traced_is_named(function, cause):
    with pytest.raises(scnn.UserError, match=f"cannot trace Sequential at '1': .*{cause}"):
        scnn.convert(nn.Sequential(conv(), Net(function)), example=torch.rand(1, 4, 6, 7))


def test_a_users_rule_is_used():
    class Double(nn.Module):
        def forward(self, x):
            return 2 * x if x.sum() > -1e9 else x

    with pytest.raises(scnn.UserError, match="cannot trace"):
        scnn.convert(nn.Sequential(Double()))
    scnn.register_rule(Double)(lambda layer, form: form.affine(2.0))
    form = scnn.extract(torch.rand(1, 4, 3, 2, 2), 2)
    torch.testing.assert_close(scnn.convert(nn.Sequential(Double()), "moments")(form).noise_var, 4 * form.noise_var)


def test_parameters_are_shared_and_the_cnn_is_unchanged():
    cnn = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU())
    before = copy.deepcopy(cnn.state_dict())
    network = scnn.convert(cnn)
    assert [id(value) for value in network.parameters()] == [id(value) for value in cnn.parameters()]
    assert list(network.state_dict()) == list(before)
    assert cnn.training and all(torch.equal(value, cnn.state_dict()[key]) for key, value in before.items())


def test_batch_norm_is_that_of_the_frames():
    layer, frames = nn.BatchNorm2d(4).double(), (3 * torch.randn(2, 5, 4, 6, 7) + 1).double()
    twin = copy.deepcopy(layer)
    found, wanted = scnn.convert(layer)(scnn.extract(frames, 4)).unmix().flatten(0, 1), twin(frames.flatten(0, 1))
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())
    low_rank = scnn.convert(nn.BatchNorm2d(4).double(), "moments")(scnn.extract(frames, 1))
    total = (low_rank.mean.square() + low_rank.variance()).mean((0, 2, 3))
    torch.testing.assert_close(total, torch.ones(4).double(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("rule,norm", [("moments", "batch"), ("moments", "paper"), ("projection", "batch")])
def test_gradcheck_through_a_block(rule, norm):
    cnn = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)).double()
    network, form = scnn.convert(cnn, rule, norm), scnn.extract(torch.randn(1, 6, 1, 3, 5).double(), 3)
    inputs = [part.requires_grad_() for part in (form.mean, form.sens)]
    assert torch.autograd.gradcheck(lambda *own: network(Canonical(*own, form.noise_var, form.sources)).unmix(), inputs)


def test_equation_14_standardises_the_sensitivities_and_leaves_the_mean():
    form = scnn.extract(torch.randn(1, 9, 4, 3, 3) * 10, 6)
    found = scnn.convert(nn.BatchNorm2d(4), norm="paper")(form)
    assert torch.equal(found.mean, form.mean)
    torch.testing.assert_close(found.sens.mean(1), torch.zeros(1, 4, 3, 3), atol=1e-5, rtol=0)
    torch.testing.assert_close(found.sens.square().mean(1), torch.ones(1, 4, 3, 3), atol=1e-3, rtol=0)


def test_importing_the_package_needs_torch_alone():
    heavy = "pytorch_lightning hydra omegaconf wandb sklearn av PIL torchmetrics rich matplotlib"
    code = f"import sys; from scnn import *; print([name for name in {heavy.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
