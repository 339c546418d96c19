"""The grid sweeper: plan every job, check them all, and hand them to Hydra's launcher."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, OmegaConf

from scnn.errors import UserError, first_line
from scnn.experiment import overrides as syntax
from scnn.experiment import preflight
from scnn.experiment.composing import Composer
from scnn.experiment.processes import Outcome, failure_in
from scnn.experiment.run import Run
from scnn.experiment.schema import flatten
from scnn.files import digest, write_text


class JobsFailed(UserError):
    """The others have run."""


@dataclass(eq=False)
class Planned:
    overrides: list[str]
    run: Run
    parent: "Planned | None"  # the variant that it starts from


def _suits(run: Run, needs: Sequence[str]) -> bool:
    """Each need is a task's name, or `fixed` or `moving` for the camera."""
    return set(needs) <= {run.job.names["task"], "fixed" if run.dataset.has_fixed_camera else "moving"}


def plan(composer: Composer, config: DictConfig, given: Sequence[str]) -> list[Planned]:
    """The command line replaces an axis of `hydra.sweeper.params`, and a variant wins over both."""
    params: Any = OmegaConf.to_container(config.hydra.sweeper.params or OmegaConf.create())
    own_grid = [syntax.normalised(f"{key}={value}") for key, value in flatten(params).items()]
    planned: list[Planned] = []

    def with_baseline(axis: str) -> str:
        """A sweep over m means nothing without the per-frame network."""
        values = [own.partition("=")[2] for own in syntax.alternatives(axis)]
        lacking = syntax.key_of(axis) == "scnn.m" and len(values) > 1 and "null" not in values
        return f"scnn.m=null,{','.join(values)}" if lacking and config.sweep.baseline else axis

    for point in syntax.grid(list(map(with_baseline, syntax.merged(own_grid, given)))):
        composed, siblings = composer.compose(point), dict[str | None, Planned]()
        base = [] if composed.hydra.runtime.choices.data == "demo" else list(composed.sweep.real_data)
        for name, changes in (composed.sweep.variants or {None: []}).items():
            if changes is None:  # null leaves a variant out
                continue
            named = [] if name is None else [f"sweep.variant={syntax.quoted(str(name))}"]
            overrides = syntax.merged(base, point, [syntax.normalised(item) for item in changes], named)
            overrides = syntax.merged(overrides, composer.chosen_task(overrides))
            run = Run(composer.job(overrides, len(planned)))
            if (needs := composed.sweep.only_for.get(str(name))) and not _suits(run, needs):
                continue
            if run.job.needs and run.job.needs not in siblings:
                raise UserError(f"init={run.config.init}: the sweep has no earlier variant of that name")
            parent = siblings[run.job.needs] if run.job.needs else None
            planned.append(siblings.setdefault(name, Planned(list(map(composer.forced, overrides)), run, parent)))
    return planned


def _check(planned: Sequence[Planned], config: DictConfig) -> None:
    configs = [job.run.config for job in planned]
    if len({own.outputs for own in configs}) != 1:
        raise UserError("a sweep needs at least one job, and one outputs folder for all")
    resources = {digest([own.trainer["devices"], own.trainer["num_nodes"]]) for own in configs}
    if len(resources) > 1 and config.hydra.runtime.choices["hydra/launcher"] != "slots":
        raise UserError("the jobs of a cluster sweep must share trainer.devices and trainer.num_nodes")
    for job in planned:
        if job.parent is not None:
            preflight.check_same_network(job.run, job.parent.run)
    preflight.check([job.run for job in planned])


def _in_order(planned: Sequence[Planned]) -> list[Planned]:
    """Jobs that reuse a per-frame stage go last, so that they seldom hold a device while they wait for it."""
    first_with = {job.run.stage or job: job for job in reversed(planned)}
    return sorted(planned, key=lambda job: first_with[job.run.stage or job] is not job)


def run_sweep(planned: Sequence[Planned], launcher: Launcher, config: DictConfig) -> None:
    """Jobs go in waves: first those that start from nothing, then those that start from them."""
    _check(planned, config)
    write_text(Path(config.hydra.sweep.dir, "multirun.yaml"), OmegaConf.to_yaml(config))
    ended: dict[Planned, Outcome | str] = {}
    while wave := _in_order([job for job in planned if job not in ended and (not job.parent or job.parent in ended)]):
        batch = {}
        for job in wave:
            if job.parent is None:
                batch[job] = job.overrides
            elif isinstance(start := ended[job.parent], Outcome):
                batch[job] = syntax.merged(
                    job.overrides, [f"init={syntax.quoted(syntax.escaped(str(start.checkpoint)))}"]
                )
            else:
                ended[job] = f"{job.run.job.needs} failed before it"
        for job, returned in zip(
            batch, launcher.launch(list(batch.values()), len(ended)) if batch else [], strict=True
        ):
            error = failure_in(returned)
            ended[job] = returned.return_value if error is None else first_line(error)
    failures = [f"\n  {job.run.name}: {end}" for job, end in ended.items() if isinstance(end, str)]
    skipped = sum(isinstance(end, Outcome) and end.skipped for end in ended.values())
    ran = len(planned) - skipped - len(failures)
    print(f"Sweep of {len(planned)} jobs: {ran} run, {skipped} already finished, {len(failures)} failed", flush=True)
    if failures:
        kind = JobsFailed if ran + skipped else UserError
        raise kind(
            f"{len(failures)} of {len(planned)} jobs failed; the same command tries them again:{''.join(failures)}"
        )
