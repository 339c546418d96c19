"""One job from its config to its result: the function that Hydra runs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning.loggers import Logger

from scnn.engine.engine import Engine
from scnn.engine.runner import check_engine
from scnn.errors import UserError, first_line
from scnn.experiment import fitting, ranks, wandb_runs
from scnn.experiment.config.compose import job_of
from scnn.experiment.config.schema import Job, literal
from scnn.experiment.measurement import Measurement, describe_run
from scnn.experiment.outcome import FILE, SHARED_DEVICE, Outcome, write_outcome
from scnn.experiment.run import Run, prepare_run, starting_detector
from scnn.experiment.trainer import build_loggers, make_trainer
from scnn.files import read_json, write_json, write_text
from scnn.model.checkpoint import Checkpoint
from scnn.report.figures import curves_plot, score_plots
from scnn.report.results import Result
from scnn.report.summary import describe_size, summary
from scnn.training.history import Row, read_history
from scnn.training.module import data_wait

RETRAINED_FILES = ("training.json", "result.json", "untimed-*", fitting.HANDOVER, "**/last.ckpt", "*/best.ckpt")


class _Plan(NamedTuple):
    """What the first rank tells the others. They may have read the source after an edit, and named other folders."""

    folder: Path
    pretraining_folder: Path | None
    pretrains: bool


def execute(config: DictConfig, planned: Job | None = None) -> Outcome | None:
    """Train or resume, test, and time. Of several processes the first alone tests, and returns the outcome.

    `planned` is the job as its sweep composed it, which holds even if the config files have been edited since.
    """
    outcome_file = Path(HydraConfig.get().runtime.output_dir, FILE.format(_job_number()))
    try:
        job = job_of(config)  # it also lets the user's parts be imported
        run = prepare_run(planned or job)
        trainer = make_trainer(run.config.trainer, {}, run.folder, [])
        with ranks.joined(trainer) as team:
            if not team.is_first:
                _follow(run, team)
                return None
            outcome = _lead(run, team, trainer.strategy.root_device)
            team.send(None)  # SLURM kills a job some time after its first task ends, so the others wait until now
    except Exception as error:
        with suppress(OSError):
            write_outcome(outcome_file, str(error) if isinstance(error, UserError) else first_line(error))
        raise
    write_outcome(outcome_file, outcome)
    return outcome


def _job_number() -> int:
    job = HydraConfig.get().job
    return 0 if OmegaConf.is_missing(job, "num") else job.num


def _follow(run: Run, team: ranks.Ranks) -> None:
    while plan := team.receive():
        run.folder, run.pretraining_folder = plan.folder, plan.pretraining_folder
        loggers = build_loggers(run.config.logger)
        if plan.pretrains:
            fitting.pretrain(run, fitting.resume_point(run), loggers)
        fitting.tune(run, fitting.resume_point(run), loggers)


def _lead(run: Run, team: ranks.Ranks, device: torch.device) -> Outcome:
    measurement, hydra = Measurement(run, device), HydraConfig.get()
    if run.config.force or not run.training_record.exists():  # a missing compiler must cost no training
        check_engine(measurement.engine, starting_detector(run.spec, run.facts))
    with _claimed(run, run.folder), ExitStack() as stack:
        with suppress(OSError):  # Hydra's folder then leads to the run's
            Path(hydra.runtime.output_dir, "run").symlink_to(run.folder.absolute())
        is_trained = bool(read_json(run.training_record))  # if it is cut off, resuming at the last step mends it
        _check_checkpoints(run, is_trained)
        result = measurement.stored(any_machine=SHARED_DEVICE in os.environ) if is_trained else {}
        is_finished, wandb_run = "fps" in result, None
        is_agents_trial = "WANDB_SWEEP_ID" in os.environ  # which needs its metrics, even old ones
        if not result or is_agents_trial or wandb_runs.is_missing_from_its_group(run):
            wandb_run = stack.enter_context(wandb_runs.track(run))
        if is_trained:
            print(f"{run.name}: already {'finished, skipped' if is_finished else 'trained; measuring it'}", flush=True)
            _log_again(read_history(run.folder / fitting.METRICS), build_loggers({}, wandb_run))
        else:
            _train(run, team, build_loggers(run.config.logger, wandb_run), measurement.engine)
        result = _measure(measurement, result, wandb_run)
    print(summary(result, run.best), flush=True)
    return Outcome(result["validation"][result["objective"]], run.folder, is_finished, _job_number())


@contextmanager
def _claimed(run: Run, folder: Path) -> Iterator[None]:
    """Let one process at a time work in a folder. Under `force=true`, the command's first one there empties it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, launch_file = FileLock(folder / ".lock"), folder / ".launch"
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        print(f"{run.name}: another process is working in {folder}; waiting", flush=True)
        held = lock.acquire()
    with held:
        if run.config.force and not (launch_file.exists() and launch_file.read_text() == run.config.sweep.launch):
            for path in [path for pattern in RETRAINED_FILES for path in folder.glob(pattern)]:
                path.unlink()
            shutil.rmtree(folder / "measurements", ignore_errors=True)
            write_text(launch_file, str(run.config.sweep.launch))
        for scrap in folder.rglob(".*.part"):
            scrap.unlink()
        yield


@contextmanager
def _needed_checkpoint() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error}; restore it, or train again with force=true") from error


@_needed_checkpoint()
def _check_checkpoints(run: Run, is_trained: bool) -> None:
    was_validated = is_trained or (run.last.exists() and Checkpoint.read(run.last).run["validation"])
    if was_validated or run.best.exists():
        Checkpoint.read(run.best)


def _log_again(rows: list[Row], loggers: list[Logger]) -> None:
    """Give the loggers what an earlier job logged, so that their curves are whole."""
    for row in rows:
        for logger in loggers:
            logger.log_metrics({name: value for name, value in row.items() if name != "step"}, int(row["step"]))


def _train(run: Run, team: ranks.Ranks, loggers: list[Logger], engine: Engine) -> None:
    write_text(run.folder / "config.yaml", OmegaConf.to_yaml(literal(asdict(run.config))))
    resuming = " (resuming from its last checkpoint)" if run.last.exists() else ""
    print(f"{run.name}{resuming}: {describe_size(describe_run(run))}, in {run.folder}", flush=True)
    with ExitStack() as stack:
        pretrains = False
        if (shared := run.pretraining_folder) is not None and not run.last.exists():
            stack.enter_context(_claimed(run, shared))
            _delete_damaged_checkpoints(shared)
            pretrains = not (shared / fitting.HANDOVER).exists()
            print(f"{run.name}: {'runs' if pretrains else 'reuses'} the pretraining in {shared}", flush=True)
        team.send(_Plan(run.folder, shared, pretrains))
        start = fitting.resume_point(run)
        _log_again(start.rows, loggers)
        if pretrains:
            fitting.pretrain(run, start, loggers)
            start = fitting.resume_point(run)
    spent = fitting.tune(run, start, loggers)
    fitting.choose_arguments(run, engine)
    fitting.add_calibration(run, engine.device)
    curves_plot(read_history(run.folder / fitting.METRICS), run.name, run.folder / "curves.png")
    record = {"train_frames": spent["frames"], "train_seconds": spent["seconds"], "data_wait": data_wait(spent)}
    write_json(run.training_record, record)


def _delete_damaged_checkpoints(folder: Path) -> None:
    """A pretraining can be run again."""
    for path in folder.glob("*.ckpt"):
        try:
            Checkpoint.read(path)
        except UserError:
            path.unlink()


def _measure(measurement: Measurement, result: Result, wandb_run: Any) -> Result:
    run = measurement.run
    if not result:
        result = measurement.accuracy()
        measurement.store(result)
        if wandb_run is not None:
            wandb_runs.log_images(wandb_run, "test/samples", measurement.scorer.samples(run.dataset.split["test"]))
    if "fps" not in result and SHARED_DEVICE not in os.environ:
        result = measurement.timed(result)
    if result != read_json(measurement.latest):
        score_plots(result, run.name, run.folder)
    measurement.store(result)
    if wandb_run is not None:
        wandb_runs.log_result(wandb_run, run, result)
    return result
