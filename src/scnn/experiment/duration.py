"""How long a run will take, from a few trial passes on this machine."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import torch
from pytorch_lightning.utilities import move_data_to_device

from scnn.data.drawing import Step
from scnn.engine.hardware import has_bfloat16
from scnn.experiment.run import Run

TIMING_SECONDS, TIMING_SNIPPETS = 5, 40  # about what timing a run takes, beside and in passes


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    call().item()
    start = perf_counter()
    call().item()
    return perf_counter() - start


def expected_minutes(run: Run, device: torch.device, done: int) -> float:
    """Of what is left after `done` steps."""
    settings, scheme = run.trainer, run.scheme
    steps = run.steps_in_an_epoch * settings["max_epochs"]
    steps = min(steps, settings["max_steps"]) if settings.get("max_steps", 0) > 0 else steps
    unrelated = steps if scheme.is_per_frame and not run.crop else int(run.per_frame_share * steps)
    data = run.data(run.spec, run.config.detect_every, on_gpu=False, per_frame_share=0)
    mixed = torch.autocast(device.type, torch.bfloat16, settings["precision"] == "auto" and has_bfloat16(device))
    with torch.random.fork_rng([]):
        module = run.module(run.spec).to(device)

        def step(first_stage: bool) -> torch.Tensor:
            drawn = move_data_to_device(data.drawn[Step(0, first_stage)], device)
            with mixed:
                loss = module.terms(data.on_after_batch_transfer(drawn, 0))["loss"]
            loss.backward()
            return loss

        def look() -> torch.Tensor:
            with torch.no_grad():
                return module.eval()(255 * torch.rand(1, scheme.span, *run.size, 3, device=device).movedim(-1, 2)).sum()

        left = {True: unrelated - done, False: steps - max(done, unrelated)}
        seconds = sum(count * _seconds(partial(step, kind)) for kind, count in left.items() if count > 0)
        frame = _seconds(look) / scheme.span / (module.detector.ceiling / 2 if scheme.views else 1)
    frames = {part: sum(stop - start for _, start, stop in own) for part, own in run.dataset.split.items()}
    validations = 2 + (steps - done) / run.steps_in_an_epoch / (settings.get("check_val_every_n_epoch") or 1)
    passes = validations * frames["val"] + frames["test"] + 16 * TIMING_SNIPPETS
    return (seconds + passes * frame + TIMING_SECONDS) / 60
