"""What a job does on GPUs, with those faked."""

import warnings
from types import SimpleNamespace

import pytest
import torch
from commands import runs
from fake_cuda import GPU, NoWaiting, fake_gpu, move_weights, moved
from networks import detector, snippets

from scnn.canonical.projection import project
from scnn.data.sampler import Step
from scnn.engine import native
from scnn.engine.engine import Engine
from scnn.engine.runner import NetworkRunner
from scnn.evaluation import contest
from scnn.experiment.config.facts import Machine
from scnn.experiment.trainer import make_trainer
from scnn.model.detector import Detector
from scnn.network.synchronising import SynchronisedBatchNorm


@pytest.mark.parametrize("devices,count", [([0, 1], 2), ("0,2,3", 3), (-1, 4), ("auto", 4), ("2", 2)])
def test_each_gpu_counts_as_a_process(monkeypatch, devices, count):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert Machine.for_trainer({"accelerator": "gpu", "devices": devices}).processes_per_node == count


def test_a_login_node_plans_jobs_for_gpus_that_it_lacks(monkeypatch, cache):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("scnn.experiment.config.facts.usable_cores", lambda: 16)
    (run,) = runs("trainer.accelerator=gpu", "data.clips=6", f"outputs={cache}")
    assert (run.config.trainer["accelerator"], run.config.workers) == ("cuda", 8)


def test_a_gpu_that_the_compiler_does_not_know_gets_the_plain_layers(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (1, 0))
    assert not native.can_compile(GPU)
    assert Engine("auto", GPU, "float32", tmp_path).name == "eager"


def test_a_baseline_that_torch_cannot_compile_is_left_out(monkeypatch, cache, capsys):
    def without_a_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    compile_with = torch.compile
    monkeypatch.setattr("torch.compile", lambda graph, **options: compile_with(graph, backend=without_a_compiler))
    monkeypatch.setitem(contest.BATCHES, "cpu", (1,))
    model, frames = detector(side=32, factor=0.125, m=None), snippets(1, 4, 32)[0].movedim(1, -1)
    engine = Engine("kernels", torch.device("cpu"), "float32", cache)
    outcome = contest.run_contest([contest.Setting(model)], engine, frames, rounds=1, exhaustive=True)
    assert outcome.baseline.fps > 0 and "Failed to find C compiler" in capsys.readouterr().out


def test_windows_without_a_fast_path_are_moved_to_the_gpu(monkeypatch, cache):
    words = ["scheme=follow", "scheme.side=16", "scnn.m=3", "scnn.N=64", "size.channels=0.125", "backbone.depths=[1,1]"]
    (run,) = runs(*words, "data.clips=6", f"outputs={cache}")
    (network,) = Detector(run.spec).views.values()
    engine, frames = Engine("kernels", GPU, "float32", cache), torch.zeros(1, 64, 3, 16, 16, dtype=torch.uint8)
    monkeypatch.setattr(Engine, "active", lambda _: torch.no_grad())
    with fake_gpu():
        rows = NetworkRunner(move_weights(network, GPU), engine, 64)(frames)
    assert engine.name_for(network) == "eager" and (rows.device, rows.shape[:2]) == (GPU, (1, 64))


def test_torchs_extraction_waits_only_for_the_eigensolver_and_skips_the_noise(monkeypatch):
    monkeypatch.setattr("torch.linalg.eigh", lambda gram: SimpleNamespace(eigenvectors=gram))
    model = detector(side=32, factor=0.125, m=3, rule="projection")
    with fake_gpu():
        model, frames = move_weights(model, GPU), moved(snippets(2, 16, 32), GPU)
        with NoWaiting():
            form = model.stages.encode(frames)
    assert form.sources.device == GPU and form.noise_var is None


def test_projection_keeps_the_maps_narrow_under_cudas_autocast():
    with fake_gpu():
        frames, sources = moved((torch.empty(1, 16, 4, 2, 2).bfloat16(), torch.empty(1, 16, 3)), GPU)
        torch.set_autocast_enabled("cuda", True)  # the context refuses without a GPU
        try:
            assert frames.sum().dtype == torch.float32
            assert project(frames, sources).mean.dtype == torch.bfloat16
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_a_gpus_plain_images_get_torchs_synchronised_batch_norm(monkeypatch):
    calls, layer = [], torch.nn.BatchNorm2d(3, eps=0.01, momentum=0.3)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr(
        "torch.nn.modules._functions.SyncBatchNorm.apply", lambda *given: calls.append(given[5:]) or given[0]
    )
    with fake_gpu(), SynchronisedBatchNorm():
        move_weights(layer, GPU)(torch.empty(2, 3, 4, 4, device=GPU))
    assert calls == [(0.01, 0.3, None, 2)]


def test_the_objects_loss_is_the_same_without_a_cpus_shortcuts(monkeypatch, cache):
    words = ["task=objects", "data.clips=6", "scnn.m=null", "size.height=32", "size.width=32", "size.channels=0.125"]
    (run,) = runs(*words, "recipe.batch_frames=4", f"outputs={cache}")
    module, data = run.module(run.spec), run.data(run.spec, every=1, per_frame_share=1)
    batch = data.sampler[Step(0, shuffled=True)]
    on_a_cpu = module.batch_losses(batch)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(module.batch_losses(batch), on_a_cpu)


def test_lightnings_warnings_reach_the_user(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        make_trainer({"accelerator": "cpu", "precision": "16-mixed"}, {}, tmp_path, [])
    assert any("bf16-mixed" in str(warning.message) for warning in caught)
