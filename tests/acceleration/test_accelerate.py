"""A user's own model, with its frames sharing the work."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from networks import Awkward, Library, Moody, moving_squares, relative_error
from torch import nn
from torch.utils._pytree import tree_leaves, tree_structure

import scnn
from scnn.acceleration import shared_part
from scnn.engine.hardware import has_bfloat16

EXACT = [{"threshold": -1}, {"scheme": "snippet", "m": 3}, {"scheme": "snippet", "m": None}]


class Finder(nn.Module):
    """It normalises its input, and gives a different number of answers for each frame."""

    def __init__(self):
        super().__init__()
        self.backbone, self.score = Library(), nn.Linear(16, 1)

    def forward(self, frames, least=0.0):
        maps = self.backbone((frames - 0.4) / 0.2)
        scores = self.score(maps["coarse"].view(len(frames), 16, -1).mT)[..., 0]
        return [
            {"scores": row[row > row.mean() + least], "fine": fine}
            for row, fine in zip(scores, maps["fine"], strict=True)
        ]


class Flat(nn.Module):
    def forward(self, maps):
        return maps.view(len(maps), -1)


class Mixing(nn.Conv2d):
    def forward(self, frames):
        maps = super().forward(frames)
        return nn.functional.conv2d((maps + maps.roll(1, 0)), self.weight)


@pytest.fixture
def frames():
    return moving_squares(1, 10, 78, 94)[0].contiguous() / 255


@pytest.fixture
def accelerate(frames, cache):
    return lambda model, **settings: scnn.accelerate(model, frames[:1], **{"N": 4, "cache": cache} | settings)


def largest_error(found, wanted):
    assert tree_structure(found) == tree_structure(wanted)
    return max(map(relative_error, tree_leaves(found), tree_leaves(wanted)))


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize("settings", EXACT, ids=str)
def test_without_a_loss_it_gives_what_the_model_gives(settings, engine, accelerate, frames):
    model = Finder().eval()
    fast = accelerate(model, engine=engine, **settings)
    assert fast.part == "backbone"
    for given in (frames, frames[:4], frames[:3], frames[:1], frames[..., :40, :57]):
        assert largest_error(fast(given, least=0.01), model(given, least=0.01)) < 1e-4


@pytest.mark.parametrize("kind", [Library, Awkward])
def test_the_sparse_kernels_equal_the_reference(kind, accelerate, frames):
    model = kind().eval()
    fast, reference = (accelerate(model, margin=0, engine=engine) for engine in ("compiled", "eager"))
    for given in (frames, frames[:3]):
        assert largest_error(fast(given), reference(given)) < 1e-4
    assert largest_error(fast(frames), model(frames)) > 1e-4


def test_the_threshold_does_not_depend_on_the_normalisation(accelerate, frames):
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1, bias=False))
    fast, still = accelerate(model, threshold=20, margin=2), frames[:1].repeat(4, 1, 1, 1)
    still[..., 0, :2] = torch.tensor([0.0, 1.0])
    for levels, is_seen in ((15, False), (25, True)):
        changed = still.clone()
        changed[2, :, 40, 40] += levels / 255
        for scale in (1, 255):
            assert relative_error(fast(scale * changed), model(scale * (changed if is_seen else still))) < 1e-5


def test_the_model_is_left_as_it_is(accelerate, frames, capsys):
    model = Finder()
    before = copy.deepcopy(model)
    fast = accelerate(model, threshold=-1)
    with torch.inference_mode():
        found = fast.train()(frames)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(layer.training and "forward" not in vars(layer) for layer in model.modules())
    assert all(weight.requires_grad for weight in model.parameters())
    assert largest_error(found, model.eval()(frames)) < 1e-4
    assert largest_error(copy.deepcopy(fast)(frames), found) == 0
    assert 0 < fast.time_share <= 1 and f"'backbone', which take {fast.time_share:.0%}" in capsys.readouterr().err


def test_a_classifiers_last_layers_stay_with_each_frame(accelerate, frames):
    convolution, head = nn.Conv2d(3, 16, 3, 2, 1), [nn.AdaptiveMaxPool2d(1), Flat(), nn.Linear(16, 5), nn.Tanh()]
    fast = accelerate(nn.Sequential(convolution, *head), scheme="snippet", m=1, part="", engine="eager")
    assert "cannot trace" not in fast.summary
    of_one_source = scnn.extract(frames[None, :4], 1).unmix()[0]
    assert relative_error(fast(frames[:4]), nn.Sequential(convolution, *head)(of_one_source)) < 1e-5


def test_a_part_is_traced_for_each_value_of_its_other_arguments(accelerate, frames):
    model = Library().eval()
    fast = accelerate(model, threshold=-1, engine="eager")
    assert largest_error(fast(frames, with_fine=False), model(frames, with_fine=False)) < 1e-4


def test_a_smaller_part_is_taken_where_the_whole_cannot_be_traced(accelerate, frames):
    model = Moody()
    fast = accelerate(model, threshold=-1, engine="eager")
    assert fast.part == "first" and "Could not convert the whole model: cannot trace Moody" in fast.summary
    assert relative_error(fast(frames), model(frames)) < 1e-4


def test_the_layers_before_one_that_cannot_be_traced_are_shared(accelerate, frames):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 3, 3), Moody(), Flat())
    fast = accelerate(model, scheme="snippet", m=1, engine="eager")
    assert fast.part == "" and "cannot trace Sequential at '3': its control flow depends on the values" in fast.summary
    shared = scnn.convert(model[:3])(scnn.extract(frames[None, :4], 1)).unmix()[0]
    assert relative_error(fast(frames[:4]), model[3:](shared)) < 1e-5


class Habits(nn.Module):
    """Two convolutions, and a `forward` of the test's choice."""

    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.function = nn.Conv2d(3, 4, 3, 4), nn.Conv2d(4, 4, 1), function

    def forward(self, frames):
        return self.function(self, frames)


def keeps_a_map(net, frames):
    net.kept = net.first(frames)
    return net.second(net.kept)


class ReadsTheMap(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Habits(keeps_a_map)

    def forward(self, frames):
        return self.encoder(frames) + self.encoder.kept.sort().values


def with_constants(net, frames):
    maps = net.first(frames - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1))
    return net.second(maps * torch.arange(4.0).view(4, 1, 1)) + torch.tensor(2.0)


def subtracts_the_last_call(net, frames):
    maps = net.first(frames)
    change, net.last = maps - getattr(net, "last", 0), maps[-1:]
    return net.second(change)


def test_a_part_with_a_memory_is_not_frozen(accelerate):
    assert accelerate(Habits(subtracts_the_last_call), engine="eager").part == "first"


def in_chunks(net, frames):
    return torch.cat([net.second(chunk) for chunk in net.first(frames).split(8)])


def with_a_lone_frame_apart(net, frames):
    return net.first(frames) * (2 if frames.size(0) == 1 else 1)


@pytest.mark.parametrize("function", [with_constants, in_chunks, with_a_lone_frame_apart, None])
def test_a_models_habits_do_not_change_its_outputs(function, accelerate, frames):
    model = Habits(function) if function else ReadsTheMap()
    fast = accelerate(model, threshold=-1, engine="eager")
    assert all(relative_error(fast(given), model(given)) < 1e-5 for given in (frames, frames[:1]))


@dataclass
class Found:
    maps: torch.Tensor


class Wrapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = Library()

    def forward(self, frames):
        maps = self.backbone(frames)
        maps["coarse"].mul_(2)
        return Found(maps["coarse"]), maps["coarse"], maps["fine"].shape


def test_a_map_is_written_out_only_if_it_is_read(accelerate, frames, monkeypatch):
    model, written = Wrapping().eval(), []
    fast = accelerate(model, threshold=-1, engine="eager")
    monkeypatch.setattr(shared_part, "copy_last_maps", lambda maps, into: written.append(into.copy_(maps)))
    (found, plain, shape), (wanted, _, wanted_shape) = fast(frames[:4]), model(frames[:4])
    assert [maps.shape for maps in written] == [wanted.maps.shape] and shape == wanted_shape
    assert type(plain) is torch.Tensor and plain.is_contiguous()
    np.testing.assert_allclose(found.maps.numpy(), wanted.maps.detach(), atol=1e-5)
    assert torch.equal(pickle.loads(pickle.dumps(found)).maps, plain)


class Bypassing(Wrapping):
    def forward(self, frames):
        maps = self.backbone(frames)["coarse"]
        with torch._C.DisableTorchFunction():  # as a C++ extension would read it
            return maps + 1


def test_code_that_bypasses_python_gets_whole_maps(accelerate, frames):
    model = Bypassing().eval()
    fast = accelerate(model, threshold=-1, engine="eager", part="backbone")
    assert relative_error(fast(frames), model(frames)) < 1e-5


def test_a_blank_example_hides_no_mixing():
    with pytest.raises(scnn.UserError, match="may mix the frames"):
        scnn.accelerate(Mixing(3, 3, 3), torch.zeros(1, 3, 16, 16), engine="eager")


def test_a_hook_sees_each_call(accelerate, frames):
    model, seen = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(nn.Conv2d(4, 4, 3))), []
    model[1].register_forward_hook(lambda layer, inputs, output: seen.append(output))
    fast = accelerate(model, engine="eager")
    assert fast(frames) is seen[-1] and "'1' has a hook" in fast.summary


def test_a_model_that_its_copy_cannot_stand_for_is_refused(accelerate, frames):
    model = Habits(lambda net, frames: net.second(net.first(frames)) + net.kept)
    model.first.register_forward_hook(lambda layer, inputs, output: setattr(model, "kept", output))
    with torch.no_grad():
        model(frames[:2])
    with pytest.raises(scnn.UserError, match="not a closure"):
        accelerate(model, engine="eager")


def test_new_weights_are_used(accelerate, frames):
    fast, other = accelerate(Finder(), threshold=-1, engine="eager"), Finder().eval()
    fast.model.load_state_dict(other.state_dict())
    assert largest_error(fast(frames), other(frames)) < 1e-4


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this processor has no bfloat16")
@pytest.mark.parametrize("dtype,precision", [(torch.float32, "bfloat16"), (torch.bfloat16, None)])
def test_bfloat16_keeps_the_models_dtype(dtype, precision, accelerate, frames, cache):
    model = Library().eval()
    wanted = accelerate(model, engine="eager")(frames)
    found = scnn.accelerate(model.to(dtype), frames.to(dtype), N=4, precision=precision, cache=cache)(frames.to(dtype))
    assert found["fine"].dtype == dtype and 1e-4 < largest_error(found, wanted) < 0.03


@pytest.mark.parametrize(
    "build,settings,message",
    [
        (lambda: Mixing(3, 3, 3), {}, "may mix the frames"),
        (nn.ReLU, {}, "no module of the model takes the frames"),
        (lambda: nn.Conv2d(1, 4, 3), {}, r"cannot run on the example \[2, 3, 78, 94\]"),
        (Moody, {"part": ""}, "values of the pixels"),
        (Finder, {"part": "score"}, "These are: '', 'backbone', 'backbone.stem'"),
        (Finder, {"m": 2}, "has no m; it takes threshold, margin, N"),
        (Finder, {"scheme": "snippet", "m": 4}, "m must be from 1 to N - 1 = 3"),
        (Finder, {"margin": -1}, "margin must be a whole number"),
        (Finder, {"N": 64}, "N must be"),
        (Finder, {"precision": "int8"}, "precision must be one of"),
    ],
)
def test_mistakes_are_named(build, settings, message, accelerate):
    with pytest.raises(scnn.UserError, match=message):
        accelerate(build(), **settings)
