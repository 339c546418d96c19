"""The grid sweeper: plan every job, check them all, and hand them to Hydra's launcher."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, OmegaConf

from scnn.engine.engine import sparse_runs_in
from scnn.errors import Incompatible, UserError, first_line
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.check import check, check_same_network, check_scheme, check_swept_keys
from scnn.experiment.config.compose import Composer
from scnn.experiment.config.facts import Facts, task_override
from scnn.experiment.config.schema import Job, flatten
from scnn.experiment.outcome import Outcome
from scnn.experiment.run import Run
from scnn.files import digest, write_text
from scnn.report.grouping import grouped

KEYS_IN_EVERY_NAME = ("backbone", "scheme", "scnn.m", "scnn.N", "scnn.rule", "seed")


class JobsFailed(UserError):
    """Some jobs of a sweep failed, and the others have run."""


@dataclass(eq=False)
class Planned:
    """A job of a sweep."""

    overrides: list[str]
    job: Job
    parent: "Planned | None"  # the variant that it starts from


def _suits(job: Job, conditions: Sequence[str]) -> bool:
    """Tell whether a job meets all of a variant's conditions in `sweep.only_for`."""
    met = {job.names["task"], "fixed" if Facts(job).data.has_fixed_camera else "moving"}
    if sparse_runs_in(job.config.precision):
        met.add("sparse_precision")
    return met.issuperset(conditions)


def _with_per_frame(axis: str) -> str:
    """Add the per-frame network to a sweep over m, which means nothing without it."""
    values = [alternative.partition("=")[2] for alternative in syntax.alternatives(axis)]
    if syntax.key_of(axis) == "scnn.m" and len(values) > 1 and "null" not in values:
        return f"scnn.m=null,{','.join(values)}"
    return axis


def plan(composer: Composer, config: DictConfig, given: Sequence[str]) -> list[Planned]:
    """List a sweep's jobs. The command line wins over `hydra.sweeper.params`, and a variant wins over both."""
    params: Any = OmegaConf.to_container(config.hydra.sweeper.params or OmegaConf.create())
    axes = syntax.merged([syntax.normalised(f"{key}={value}") for key, value in flatten(params).items()], given)
    if config.sweep.baseline:
        axes = list(map(_with_per_frame, axes))
    swept, planned, possible_values = syntax.swept_keys(axes), list[Planned](), set[str]()
    impossible: list[tuple[list[str], Incompatible]] = []
    for point in syntax.grid(axes):
        values = [override.lstrip("+") for override in point if syntax.key_of(override) in swept]
        variants = _plan_variants(composer, [*point, *_label(values)], first_number=len(planned))
        try:
            for item in variants:
                check_scheme(item.job)
        except Incompatible as error:
            impossible.append((values, error))
        else:
            planned += variants
            possible_values.update(values)
    for values, reason in impossible:
        if not planned or not possible_values.issuperset(values):  # a value that fits nowhere is a mistake
            raise reason
        print(f"Note: {' '.join(values)} is left out: {reason}", flush=True)
    check_swept_keys([item.job for item in planned], swept)
    return planned


def _label(values: Sequence[str]) -> list[str]:
    """Return the override that adds a job's swept values to its name, of a path only its last part."""
    words = [
        f"{syntax.key_of(override)}={PurePath(str(syntax.value_of(override))).name}"
        if syntax.key_of(override) in syntax.PATH_KEYS
        else override
        for override in values
        if syntax.key_of(override) not in KEYS_IN_EVERY_NAME
    ]
    return [syntax.path_override("sweep.label", "-".join(words))] if words else []


def _plan_variants(composer: Composer, point: list[str], first_number: int) -> list[Planned]:
    composed, variants = composer.compose(point), dict[str | None, Planned]()
    base = [] if composed.hydra.runtime.choices.data == "demo" else list(composed.sweep.real_data)
    for name, changes in (composed.sweep.variants or {None: []}).items():
        if changes is None:  # null leaves a variant out
            continue
        naming = [] if name is None else [f"sweep.variant={syntax.quoted(str(name))}"]
        overrides = syntax.merged(base, point, list(map(syntax.normalised, changes)), naming)
        overrides = syntax.merged(overrides, task_override(composer.job(overrides if naming or base else composed)))
        job = composer.job(overrides, first_number + len(variants))
        if (conditions := composed.sweep.only_for.get(str(name))) and not _suits(job, conditions):
            continue
        if job.parent_variant and job.parent_variant not in variants:
            raise UserError(f"init={job.config.init}: the sweep has no earlier variant of that name")
        parent = variants[job.parent_variant] if job.parent_variant else None
        variants[name] = Planned(list(map(composer.forced, overrides)), job, parent)
    return list(variants.values())


def _checked_runs(planned: Sequence[Planned], config: DictConfig) -> dict[Planned, Run]:
    configs = [item.job.config for item in planned]
    if len({job_config.outputs for job_config in configs}) != 1:
        raise UserError("a sweep needs at least one job, and one outputs folder for all")
    resources = {digest([job_config.trainer["devices"], job_config.trainer["num_nodes"]]) for job_config in configs}
    if len(resources) > 1 and config.hydra.runtime.choices["hydra/launcher"] != "slots":
        raise UserError("the jobs of a cluster sweep must share trainer.devices and trainer.num_nodes")
    runs = dict(zip(planned, check([item.job for item in planned]), strict=True))
    for item, run in runs.items():
        if item.parent is not None:
            check_same_network(run, runs[item.parent])
    return runs


def _without_repeats(planned: Sequence[Planned], runs: dict[Planned, Run]) -> list[Planned]:
    """Keep one of the jobs that do the same work, such as the per-frame network under each of the swept rules."""

    def work(item: Planned) -> Any:
        config = runs[item].config
        measuring = [config.engine, config.precision, config.scoring, config.wandb]
        return item if config.sweep.variant else digest([runs[item].folder, measuring])

    return [first for first, *_ in grouped(planned, work)]


def _in_order(wave: Sequence[Planned], runs: dict[Planned, Run]) -> list[Planned]:
    """Put last the jobs that reuse another's pretraining, so that they seldom hold a device while they wait for it."""
    first_of_its_kind = {runs[item].pretraining_folder or item: item for item in reversed(wave)}.values()
    return sorted(wave, key=lambda item: item not in first_of_its_kind)


def _outcome_of(returned: JobReturn) -> Outcome | str:
    """Hydra gives a job's error only by announcing and raising it."""
    try:
        with redirect_stderr(io.StringIO()):
            return returned.return_value
    except Exception as error:
        return first_line(error)


def run_sweep(planned: Sequence[Planned], launcher: Launcher, config: DictConfig) -> None:
    """Run the jobs in waves: first those that start from nothing, then those that start from them."""
    runs = _checked_runs(planned, config)
    planned = _without_repeats(planned, runs)
    write_text(Path(config.hydra.sweep.dir, "multirun.yaml"), OmegaConf.to_yaml(config))
    ended: dict[Planned, Outcome | str] = {}  # the outcome, or why it failed
    while wave := [item for item in planned if item not in ended and (not item.parent or item.parent in ended)]:
        ready = {}
        for item in _in_order(wave, runs):
            if item.parent is None:
                ready[item] = item.overrides
            elif isinstance(start := ended[item.parent], Outcome):
                ready[item] = syntax.merged(item.overrides, [syntax.path_override("init", start.checkpoint)])
            else:
                ended[item] = f"{item.job.parent_variant} failed before it"
        if ready:
            returns = launcher.launch(list(ready.values()), len(ended))
            ended |= zip(ready, map(_outcome_of, returns), strict=True)
    failures = [f"\n  {runs[item].name}: {end}" for item, end in ended.items() if isinstance(end, str)]
    skipped = sum(isinstance(end, Outcome) and end.skipped for end in ended.values())
    ran = len(planned) - skipped - len(failures)
    print(f"Sweep of {len(planned)} jobs: {ran} run, {skipped} already finished, {len(failures)} failed", flush=True)
    if failures:
        message = (
            f"{len(failures)} of {len(planned)} jobs failed; the same command tries them again:{''.join(failures)}"
        )
        raise JobsFailed(message) if ran + skipped else UserError(message)
