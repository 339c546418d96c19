"""Every fast path against the plain layers."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from networks import BACKBONES, detector, relative_error, snippets, spec_of

from scnn.canonical.extraction import extract
from scnn.engine import fusion, pipelines
from scnn.engine.engine import Engine
from scnn.engine.epilogues import Epilogue
from scnn.engine.graphs import replayed
from scnn.engine.operations import Kernels
from scnn.engine.runner import Runner, verify
from scnn.errors import UserError
from scnn.model.detector import Detector
from scnn.video.decoding import read_video
from scnn.video.frames import resize

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
# On an H100, torch's own layers in bfloat16 are 2.3% from float32 in ResNet18.
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 3e-2}
SHALLOW = {"_target_": "scnn.network.backbones.VGG", "depths": [1], "channel_factor": 0.125}
METHODS = [{"m": 8, "rule": "moments"}, {"m": 8, "rule": "projection"}, {"m": 4, "rule": "projection"}, {"m": None}]


@pytest.fixture(
    params=[
        pytest.param(("cpu", "float32"), id="cpu"),
        pytest.param(("cuda", "float32"), id="cuda-float32", marks=needs_gpu),
        pytest.param(("cuda", "bfloat16"), id="cuda-bfloat16", marks=needs_gpu),
    ]
)
def engine(request, cache):
    device, precision = request.param
    return Engine("kernels", torch.device(device), precision, cache)


def exact(engine):
    return Engine("eager", engine.device, "float32", engine.cache)


def features(model, engine, frames, pipeline=None):
    with engine.active():
        pipeline = pipeline or engine.pipeline(model)
        return pipeline.spread(pipeline.backbone(pipeline.encode(frames.to(engine.device))))


def as_snippets(model, frames):
    return frames.flatten(0, 1).unflatten(0, (-1, model.scheme.span))


def assert_agrees(model, engine, frames):
    frames = as_snippets(model, frames)
    wanted = features(model, exact(engine), frames)
    assert relative_error(features(model, engine, frames), wanted) < TOLERANCE[engine.dtype]
    found, plain = Runner(model, engine)(frames), Runner(model, exact(engine))(frames)
    assert relative_error(found[..., :2], plain[..., :2]) < TOLERANCE[engine.dtype]
    assert relative_error(found, plain) < TOLERANCE[engine.dtype]


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("backbone", ["vgg11", "resnet18"])
def test_fused_layers_agree_with_plain_ones(backbone, method, engine):
    assert_agrees(detector(backbone, **method), engine, snippets(2))


@pytest.mark.parametrize("method", METHODS[:3], ids=str)
@pytest.mark.parametrize("backbone", list(BACKBONES)[:4])
def test_they_agree_on_real_snippets(backbone, method, engine, real_data):
    video = sorted((real_data / "uav").glob("*/*.mp4"))[5]
    frames = np.array([resize(frame.pixels, 224, 224) for frame in islice(read_video(video), 16)])
    assert_agrees(detector(backbone, 224, 0.125, **method), engine, torch.from_numpy(frames).movedim(-1, 1)[None])


def test_layers_without_a_kernel_run_among_fused_ones(engine):
    """Few layers, since fifty untrained ones magnify bfloat16's rounding until no bound tells right from wrong."""

    def unit(inputs, activation):
        convolution = {"_target_": "torch.nn.Conv2d", "_args_": [inputs, 16, 3, 2, 1]}
        return [
            convolution,
            {"_target_": "torch.nn.BatchNorm2d", "_args_": [16]},
            {"_target_": f"torch.nn.{activation}"},
        ]

    layers = {"_target_": "torch.nn.Sequential", "_args_": [*unit(3, "ReLU"), *unit(16, "GELU"), *unit(16, "ReLU")]}
    assert_agrees(Detector(spec_of(layers, 64, m=4, rule="projection")).eval(), engine, snippets())


def test_mobilenet_agrees_in_float32(cache):
    model, frames = detector("mobilenet_v2", m=4, rule="projection"), snippets()
    engine = Engine("kernels", torch.device("cpu"), "float32", cache)
    assert relative_error(features(model, engine, frames), features(model, exact(engine), frames)) < 1e-3


@pytest.mark.parametrize("rule", ["moments", "projection"])
def test_bfloat16s_bound_passes_its_rounding_and_fails_a_wrong_kernel(rule, cache, monkeypatch):
    """The same bound that the GPU's kernels must meet, tried on a CPU."""
    model, frames = detector("vgg11", rule=rule, m=8), snippets()
    engine = Engine("kernels", torch.device("cpu"), "float32", cache)
    wanted = features(model, exact(engine), frames)
    rounded = features(model, engine, frames, pipelines.folded(model, torch.bfloat16))
    assert 1e-4 < relative_error(rounded, wanted) < TOLERANCE[torch.bfloat16]
    monkeypatch.setattr(fusion, "Epilogue", lambda kernels, bias, *rest: Epilogue(kernels, 0 * bias, *rest))
    assert relative_error(features(model, engine, frames), wanted) > TOLERANCE[torch.bfloat16]
    with pytest.raises(UserError, match="differs from the plain layers"), engine.active():
        verify(engine.pipeline(model), model, frames, torch.float32)


@pytest.mark.parametrize("span,m", [(5, 2), (32, 16), (2, 1)])
def test_other_spans(span, m, engine):
    model = Detector(spec_of(SHALLOW | {"depths": [1, 2]}, 32, N=span, m=m, rule="projection")).eval()
    assert_agrees(model, engine, snippets(1, span, 32))


@pytest.mark.parametrize("rule", ["moments", "projection"])
@pytest.mark.parametrize("brightness", [0, 1])
def test_black_and_frozen_snippets(rule, brightness, engine):
    assert_agrees(detector(rule=rule), engine, snippets(1, 1).expand(-1, 16, -1, -1, -1) * brightness)


def test_the_kernels_find_the_principal_sources(engine):
    frames = snippets(3).to(engine.device)
    kernels = Kernels(16, 8, False, engine.device, engine.dtype, engine.cache)
    found, wanted = kernels.sources(frames.movedim(2, -1).contiguous()), extract(frames.double(), 8).sources.float()
    assert relative_error(found @ found.mT, wanted @ wanted.mT) < 1e-5


@pytest.mark.parametrize("make", [pipelines.folded, lambda *given: pipelines.fused(*given, in_library=False)])
def test_the_baselines_compute_the_same_network(make, engine):
    model, frames = detector(m=None).to(engine.device), snippets().movedim(1, 0)
    pipeline = make(model, engine.dtype, *([] if make is pipelines.folded else [engine.cache]))
    wanted = features(model, exact(engine), frames)
    assert relative_error(features(model, engine, frames, pipeline), wanted) < TOLERANCE[engine.dtype]


def test_a_short_tail_or_batch_compiles_nothing_and_changes_no_box(engine):
    runner, frames = Runner(detector(), engine), snippets(2)
    both = runner(frames)
    compiled = set((engine.cache / "kernels").iterdir())
    assert relative_error(runner(frames[1:]), both[1:]) < TOLERANCE[engine.dtype] / 10
    assert runner(frames[:1, :5]).shape == (1, 5, 5)
    assert set((engine.cache / "kernels").iterdir()) == compiled


def test_a_missing_compiler_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UserError, match="engine=eager"):
        Runner(detector(), Engine("compiled", torch.device("cpu"), "float32", tmp_path))(snippets())


@pytest.mark.parametrize("method", [METHODS[0], METHODS[2], METHODS[3]], ids=str)
def test_torch_compile_agrees(method, engine):
    model = Detector(spec_of(SHALLOW, 16, **method)).to(engine.device).eval()
    frames = snippets(2, 16, 16).flatten(0, 1).unflatten(0, (-1, model.scheme.span)).to(engine.device)
    with engine.active():
        pipeline = pipelines.inductor(model, engine.dtype)
        for batch in (frames, frames.flip(-1)):
            assert relative_error(pipeline(batch), model(batch)) < TOLERANCE[engine.dtype]


def test_the_kernels_are_a_gpus_default_too(cache):
    assert Engine("compiled", torch.device("cuda"), "float32", cache).name == "kernels"


def test_a_compiled_stream_computes_no_more_frames_than_it_needs(cache, monkeypatch):
    sizes, model = [], detector(m=None)

    def uncompiled(*given):
        pipeline = pipelines.folded(*given)
        return replace(pipeline, encode=lambda frames: sizes.append(len(frames)) or pipeline.encode(frames))

    monkeypatch.setattr(pipelines, "inductor", uncompiled)
    runner, frames = Runner(model, Engine("inductor", torch.device("cpu"), "float32", cache)), snippets().movedim(1, 0)
    for count in (1, 3, 16, 4):
        assert relative_error(runner(frames[-count:]), model(frames[-count:])) < 1e-4
    assert sizes == [1, 1, 4, 4, 16, 16, 4]  # each size is first checked against the plain layers


@pytest.mark.parametrize("rule", ["moments", "projection"])
def test_an_scnns_graph_starts_after_the_extraction_and_follows_its_input(rule):
    model, both = detector(rule=rule, m=4), snippets(2)
    frames, pipeline = both[:1].clone(), pipelines.folded(model, torch.float32)
    call = replayed(pipeline, frames, capture=lambda function: function)
    frames.copy_(both[1:])
    assert not pipeline.capturable and relative_error(call(), model(both[1:])) < 1e-4
