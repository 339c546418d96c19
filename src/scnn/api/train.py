"""Training one detector, or a sweep of them."""

import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from scnn.api.arguments import Arguments
from scnn.errors import UserError
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.check import check, check_swept_keys
from scnn.experiment.config.compose import Composer, main_folder
from scnn.experiment.config.facts import clear_file_caches, task_override
from scnn.experiment.config.schema import Job, flatten
from scnn.experiment.imports import import_training_stack
from scnn.experiment.job_process import JobProcess
from scnn.experiment.outcome import FILE, Outcome, read_outcome
from scnn.experiment.run import Run
from scnn.experiment.sweep import JobsFailed
from scnn.files import digest, read_json
from scnn.publishing import Occupied

SWEEPS_ONLY = ("hydra/sweeper", "hydra/launcher", "hydra.sweep", "hydra.launcher")
# A search tries settings that diverge, so a failed trial must not end it.
OPTUNA_DEFAULTS = ("hydra.sweeper.direction=maximize", "hydra.sweeper.max_failure_rate=1.0")


class FinishedRun(NamedTuple):
    """What `scnn.train` returns."""

    checkpoint: Path  # the best on validation
    result: dict[str, Any]  # its result.json
    folder: Path

    @classmethod
    def of(cls, outcome: Outcome) -> "FinishedRun":
        """Read the run that a job has left."""
        return cls(outcome.checkpoint, read_json(outcome.folder / "result.json"), outcome.folder)


def train(*args: Any) -> Any:
    """Train, test and time a detector, as `scnn train` does with the same arguments.

    Return a `FinishedRun`, or for a sweep a list of them in the order in which they started. Under srun or torchrun,
    the ranks after the first get None.
    """
    arguments = Arguments.parse(args, is_training=True)
    for override in arguments.overrides:
        syntax.require_few([override])
    clear_file_caches()
    composer, first_point = Composer.of(arguments.config_dir), list(map(syntax.first_value, arguments.overrides))
    config = composer.compose(first_point)
    job = composer.job(config)
    if "${" in job.config.outputs:
        raise UserError(f"outputs={job.config.outputs}: Hydra would expand the ${{ when it names its folders there")
    if arguments.hydra_flags:  # they print, and train nothing
        return _run_hydra(composer, arguments, [*map(composer.forced, first_point), *arguments.hydra_flags], _execute)
    is_sweep = arguments.multirun or config.hydra.mode == RunMode.MULTIRUN or bool(config.sweep.variants)
    _refuse_what_hydra_would_ignore(arguments.overrides, config, is_sweep)
    if job.config.force or "force" in map(syntax.key_of, arguments.overrides):
        arguments.overrides.append(f"sweep.launch='{uuid.uuid4().hex}'")
    return (_sweep if is_sweep else _single_run)(composer, arguments, config, job)


def _execute(config: DictConfig) -> float | None:
    return import_training_stack().execute(config)


def _refuse_what_hydra_would_ignore(given: Sequence[str], config: DictConfig, is_sweep: bool) -> None:
    for override in given:
        key = syntax.key_of(override)
        if not is_sweep and (syntax.parse(override).is_sweep_override() or key.startswith(SWEEPS_ONLY)):
            raise UserError(f"{override} is for a sweep; add -m to run one")
        if is_sweep and key == "hydra.run.dir":
            raise UserError("hydra.run.dir is for a single run; a sweep's is hydra.sweep.dir")
    if config.hydra.job.chdir:
        raise UserError("hydra.job.chdir is not supported: runs share the files under outputs=, by relative paths")
    sweeper, launcher = (config.hydra.runtime.choices[f"hydra/{plugin}"] for plugin in ("sweeper", "launcher"))
    if sweeper != "grid" and (config.sweep.variants or config.sweep.real_data):
        raise UserError(f"hydra/sweeper={sweeper} cannot run sweep.variants or sweep.real_data")
    if is_sweep and launcher in ("basic", "joblib") and config.trainer.devices != 1:
        raise UserError(f"hydra/launcher={launcher} cannot start the processes of trainer.devices")


def _check_first_job(composer: Composer, given: Sequence[str], job: Job) -> tuple[list[str], Run]:
    """Return the overrides with the task that the labels call for, and the run of their first values."""
    if job.parent_variant:
        raise UserError(f"init={job.config.init}: there is no earlier variant of that name")
    overrides = syntax.merged(given, task_override(job))
    job = composer.job(list(map(syntax.first_value, overrides)))
    if "scnn.m" not in (swept := syntax.swept_keys(given)) or job.config.scnn["m"] is not None:
        check_swept_keys([job], swept)
    return overrides, check([job])[0]


def _single_run(composer: Composer, arguments: Arguments, config: DictConfig, job: Job) -> FinishedRun | None:
    overrides, run = _check_first_job(composer, arguments.overrides, job)
    from scnn.experiment.ranks import started_from_outside

    args, ends = list(map(composer.forced, overrides)), list[Any]()

    def execute_here(config: DictConfig) -> None:
        try:
            ends.append(_execute(config))
        except (UserError, OSError) as error:  # Hydra would add a line to it
            ends.append(error)

    processes = run.choices["trainer.devices"] * run.config.trainer["num_nodes"]
    if processes == 1 or started_from_outside():
        _run_hydra(composer, arguments, args, execute_here)
    else:  # Lightning starts the other ranks by repeating the command, which must not be the caller's script
        process = JobProcess(args, main_folder(arguments.config_dir), Path(config.hydra.run.dir), os.environ)
        try:
            ends.append(process.outcome())
        finally:
            process.interrupt()
            process.close()
    (end,) = ends
    if isinstance(end, Exception):
        raise end
    return None if end is None else FinishedRun.of(end)


def _sweep(composer: Composer, arguments: Arguments, config: DictConfig, job: Job) -> list[FinishedRun]:
    given, choices, folder = arguments.overrides, config.hydra.runtime.choices, Path(config.hydra.sweep.dir)
    if choices["hydra/sweeper"] == "grid":  # which checks all its jobs itself
        args = list(map(composer.forced, given))
    else:
        args = _search_args(composer, _check_first_job(composer, given, job)[0], choices["hydra/sweeper"])
    if (group := job.config.wandb.group) is None:  # the same for the same command, so that a resumed sweep stays in it
        ignored = ("force", "sweep.launch", "sweep.devices", "workers")
        command = sorted(arg for arg in args if syntax.key_of(arg) not in ignored)
        group = f"{choices.experiment or 'sweep'}-{digest([command, Path(job.config.outputs).resolve()])[:8]}"
        args.append(f"wandb.group={syntax.quoted(group)}")
    earlier = _outcome_files(folder)  # of another sweep with the same hydra.sweep.dir
    args = syntax.merged(args, [syntax.path_override("hydra.sweep.dir", folder)])

    def job_ends() -> list[Outcome | UserError | None]:
        return [read_outcome(path) for path, _ in _outcome_files(folder) - earlier]

    try:
        _run_hydra(composer, arguments, [*args, "-m"], _execute)
    except JobsFailed:
        _report(job, group)
        raise
    except UserError:
        raise
    except ValueError as error:  # Optuna asks for the best trial even if there is none
        if (ends := job_ends()) and not any(isinstance(end, Outcome) for end in ends):
            raise UserError(f"every trial failed, such as with: {ends[0]}") from error
        raise
    _report(job, group)
    outcomes = sorted((end for end in job_ends() if isinstance(end, Outcome)), key=lambda outcome: outcome.number)
    return list(map(FinishedRun.of, outcomes))


def _outcome_files(folder: Path) -> set[tuple[Path, int]]:
    """Find the jobs' outcomes, each with the time at which it was written."""
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob(FILE.format("*"))}


def _search_args(composer: Composer, given: Sequence[str], sweeper: str) -> list[str]:
    """A search is stored under its overrides' keys, so those get a `+` only where they need one."""
    defaults = flatten(OmegaConf.to_container(composer.compose([])))  # type: ignore[arg-type]
    in_every_config = {
        key for key in defaults if not key.startswith(("backbone.", "head.", "data.", "loss.", "augment."))
    }
    args = [arg.lstrip("+") if syntax.key_of(arg) in in_every_config else composer.forced(arg) for arg in given]
    return syntax.merged(OPTUNA_DEFAULTS, args) if sweeper == "optuna" else args


def _report(job: Job, group: str) -> None:
    from scnn.experiment.wandb_runs import log_report
    from scnn.report.building import build_report

    outputs = job.config.cache.parent
    try:
        log_report(job.config.wandb, outputs, build_report(outputs), group)
    except Occupied as error:  # the runs are safe, and the tables were printed
        print(f"The report was not written, so run scnn report: {error}")


def _run_hydra(composer: Composer, arguments: Arguments, args: list[str], task: Callable[[DictConfig], Any]) -> None:
    with _as_command_line(args), env_override({"HYDRA_FULL_ERROR": "1"}), composer.plain_errors():
        hydra.main(main_folder(arguments.config_dir), "train", "1.3")(task)()


@contextmanager
def _as_command_line(args: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv and takes over the root logger. The caller gets both back."""
    root, argv = logging.getLogger(), sys.argv
    handlers, level = list(root.handlers), root.level
    sys.argv = [*argv[:1], *args]
    try:
        yield
    finally:
        sys.argv, root.handlers = argv, handlers
        root.setLevel(level)
