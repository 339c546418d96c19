"""How long a run will take, from a few trial passes on this machine."""

from collections.abc import Callable
from time import perf_counter

import torch

from scnn.experiment.run import Run

TIMING_SECONDS, TIMING_SNIPPETS = 5, 40  # about what timing a run takes, beside and in passes


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    call().item()
    start = perf_counter()
    call().item()
    return perf_counter() - start


def expected_minutes(run: Run, device: torch.device, done: int) -> float:
    """Of what is left after `done` steps."""
    settings, recipe, spec, span = run.trainer, run.config.recipe, run.spec, run.scheme.span
    steps = run.steps_in_an_epoch * settings["max_epochs"]
    steps = min(steps, settings["max_steps"]) if settings.get("max_steps", 0) > 0 else steps
    unrelated = steps if span == 1 and not run.crop else int(run.per_frame_share * steps)
    with torch.random.fork_rng([]):
        stages = run.detector().to(device).eval().stages

        def step(count: int, length: int, height: int, width: int, learn: bool = True) -> float:
            frames = 255 * torch.rand(count, length, height, width, 3, device=device).movedim(-1, 2)

            def call() -> torch.Tensor:
                with torch.set_grad_enabled(learn):
                    total = stages.raw(stages.encode(frames)).sum()
                if learn:
                    total.backward()
                return total

            return _seconds(call)

        whole, tried = (spec.height, spec.width), min(16, recipe.batch_frames)
        seconds = 0.0
        if unrelated > done:
            one = step(tried, 1, *((run.crop, run.crop) if run.crop else whole))
            seconds += (unrelated - done) * one * recipe.batch_frames / tried
        if steps > max(done, unrelated):
            seconds += (
                (steps - max(done, unrelated)) * step(1 if span > 1 else 16, span, *whole) * recipe.batch_snippets
            )
        frame = step(1 if span > 1 else 16, span, *whole, learn=False) / (span if span > 1 else 16)
    frames = {part: sum(stop - start for _, start, stop in own) for part, own in run.dataset.split.items()}
    validations = 2 + (steps - done) / run.steps_in_an_epoch / (settings.get("check_val_every_n_epoch") or 1)
    passes = validations * frames["val"] + frames["test"] + 16 * TIMING_SNIPPETS
    return (seconds + passes * frame + TIMING_SECONDS) / 60
