"""Each task under each scheme learns a step, runs a clip alike by both engines, and is scored."""

import pytest
import torch
from commands import refusal, runs
from fake_cuda import GPU, NoWaiting, fake_gpu, move_weights, moved

from scnn.data.sampler import Step
from scnn.engine import pipelines
from scnn.engine.engine import Engine
from scnn.engine.graphs import replayed
from scnn.evaluation.scoring import Scorer

TINY = "data.clips=6 backbone.depths=[1,1] size.channels=0.125 size.hidden=8 size.height=32 size.width=32"
TINY += " recipe.batch_frames=4 recipe.batch_snippets=2 head.stride=8"
SCHEMES = {
    "per frame": "scnn.m=null",
    "projection": "scnn.m=3 scnn.basis=ica",
    "moments": "scnn.m=3 scnn.basis=ica scnn.rule=moments",
    "cosines of change": "scnn.m=3 scnn.basis=cosine input=change",
    "sparse": "scheme=sparse scheme.threshold=24 scheme.margin=0",
    "stack": "scheme=stack",
    "follow": "scheme=follow scheme.side=16 scheme.find_every=8",
}
COMBINATIONS = [
    (task, name) for task in ("box", "point", "objects") for name in SCHEMES if task == "box" or name != "follow"
]


def first_step(cache, task, scheme):
    (run,) = runs(f"task={task}", *TINY.split(), *scheme.split(), f"outputs={cache}")
    data = run.data(run.spec, every=1, per_frame_share=0)
    return run, run.module(run.spec), data.augmented(data.sampler[Step(0, shuffled=False)])


@pytest.mark.parametrize("task,scheme", COMBINATIONS)
def test_they_work_together(task, scheme, cache):
    run, module, batch = first_step(cache, task, SCHEMES[scheme])
    module.batch_losses(batch)["loss"].backward()
    assert all(weight.grad.isfinite().all() for weight in module.parameters())
    assert all(next(network.backbone.parameters()).grad.any() for network in module.detector.networks.values())

    (segment, *_), confidences = run.dataset.split["test"], []
    for name in ("eager", "kernels"):
        scorer = Scorer.of(run.dataset, module.detector, Engine(name, torch.device("cpu"), "float32", cache))
        scorer = scorer.fitted_to([segment], every=2)
        prediction = scorer.predict(segment)
        assert len(prediction.detections) == segment.stop - segment.start
        assert 0 <= scorer.score([prediction]).value <= 100
        confidences.append(prediction.detections.confidence)
    assert (confidences[0] - confidences[1]).abs().median() < 1e-4


@pytest.mark.parametrize("task,scheme", COMBINATIONS)
def test_on_a_gpu_they_mix_no_devices_and_never_wait(task, scheme, cache):
    _, module, batch = first_step(cache, task, SCHEMES[scheme])

    def capture(function):
        with NoWaiting():
            function()
        return function

    with fake_gpu():
        # Autograd needs a real GPU's streams, so the backward pass runs on the other device without values.
        for device in (torch.device("meta"), GPU):
            module, batch = move_weights(module, device), moved(batch, device)
            with NoWaiting():
                loss = module.batch_losses(batch)["loss"]
                if device != GPU:
                    loss.backward()
            assert loss.device == device

        for network in module.detector.eval().networks.values():
            spec = network.spec
            frames = torch.empty(2, network.scheme.span, 3, spec.height, spec.width, dtype=torch.uint8, device=GPU)
            with torch.no_grad():
                pipeline = pipelines.plain if network.scheme.motion else pipelines.folded
                rows = replayed(pipeline(network, torch.float32), frames, capture)()
            assert (rows.device, rows.shape[:2]) == (GPU, frames.shape[:2])


@pytest.mark.parametrize("task", ["point", "objects"])
def test_only_a_box_is_followed(task, cache):
    assert "needs task=box" in refusal("train", f"task={task}", *TINY.split(), "scheme=follow", f"outputs={cache}")
