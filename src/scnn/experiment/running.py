"""One job from its config to its result: the function that Hydra runs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning.loggers import Logger

from scnn.errors import UserError
from scnn.experiment import ranks, training, wandb_runs
from scnn.experiment.composing import job_of
from scnn.experiment.duration import expected_minutes
from scnn.experiment.processes import SHARED_DEVICE, Outcome
from scnn.experiment.result import Measurement, described
from scnn.experiment.run import Run
from scnn.experiment.schema import literal
from scnn.experiment.trainer import build_loggers, make_trainer
from scnn.files import read_json, write_json, write_text
from scnn.model.checkpoint import Checkpoint
from scnn.report.figures import curves_plot, score_plots
from scnn.report.results import Result
from scnn.report.summary import describe_size, summary
from scnn.training.history import read_history
from scnn.training.module import data_wait


def execute(config: DictConfig) -> Outcome | None:
    """Train or resume, test, and time. Of several processes the first alone tests, and returns the objective."""
    run = Run(job_of(config))
    trainer = make_trainer(run.trainer, {}, run.folder, [])
    measurement = Measurement(run, trainer.strategy.root_device)
    if not trainer.is_global_zero:
        plan = ranks.await_plan(run.folder)
        run.folder, run.stage = Path(plan["folder"]), plan["stage"] and Path(plan["stage"])
        for name in plan["fits"]:
            training.fit(run, name, build_loggers(run.config.logger))
        _leave_the_group()
        ranks.await_leader(FileLock(run.folder / ".lock"))
        return None
    try:
        return _lead(run, measurement)
    finally:  # ranks that have yet to start must neither wait nor follow an old plan
        if ranks.started_by_srun():
            ranks.announce(run.folder, None, [])
        os.environ.pop(ranks.LEADERS_FOLDER, None)


def _lead(run: Run, measurement: Measurement) -> Outcome:
    if run.config.force or not run.trained.exists():  # a missing compiler or a wrong kernel must cost no training
        measurement.engine.try_out(run.detector())
    with _claimed(run, run.folder), ExitStack() as stack:
        with suppress(OSError):  # Hydra's own folder then leads to the run's
            Path(HydraConfig.get().runtime.output_dir, "run").symlink_to(run.folder.absolute())
        trained = bool(read_json(run.trained))  # if it is cut off, resuming at the last step writes it again
        _check_checkpoints(run, trained)
        result = measurement.stored(any_machine=SHARED_DEVICE in os.environ) if trained else {}
        skipped, active = "fps" in result, None
        if not result or "WANDB_SWEEP_ID" in os.environ:  # an agent's trial needs its metrics, even old ones
            active = stack.enter_context(wandb_runs.track(run))
        if trained:
            ranks.announce(run.folder, None, [])
            print(f"{run.name}: already {'finished, skipped' if skipped else 'trained; measuring it'}", flush=True)
        else:
            _train(run, build_loggers(run.config.logger, active), measurement.engine.device)
        result = _measure(measurement, result, active)
    print(summary(result, run.best), flush=True)
    return Outcome(result["validation"][result["objective"]], run.best, skipped)


@contextmanager
def _claimed(run: Run, folder: Path) -> Iterator[None]:
    """One process at a time works in a folder. Under `force=true`, the command's first one there empties it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, mark = FileLock(folder / ".lock"), folder / ".launch"
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        print(f"{run.name}: another process is working in {folder}; waiting", flush=True)
        held = lock.acquire()
    with held:
        if run.config.force and not (mark.exists() and mark.read_text() == run.config.sweep.launch):
            for pattern in (
                "training.json",
                "result.json",
                "untimed-*",
                "handover.ckpt",
                "**/last.ckpt",
                "*/best.ckpt",
            ):
                for path in list(folder.glob(pattern)):
                    path.unlink()
            shutil.rmtree(folder / "measurements", ignore_errors=True)
            write_text(mark, str(run.config.sweep.launch))
        for scrap in folder.rglob(".*.part"):
            scrap.unlink()
        yield


def _check_checkpoints(run: Run, trained: bool) -> None:
    needed = [run.best] if trained else [path for path in (run.best, run.last) if path.exists()]
    for path in needed:
        try:
            Checkpoint.read(path)
        except UserError as error:
            raise UserError(f"{error}; restore it, or train again with force=true") from error
    if not trained and run.last.exists() and not run.best.exists() and Checkpoint.read(run.last).run["validation"]:
        raise UserError(f"{run.best}: no such file; restore it, or train again with force=true")


def _train(run: Run, loggers: list[Logger], device: torch.device) -> None:
    write_text(run.folder / "config.yaml", OmegaConf.to_yaml(literal(asdict(run.config))))
    resuming = " (resuming from its last checkpoint)" * run.last.exists()
    print(f"{run.name}{resuming}: {describe_size(described(run))}, in {run.folder}", flush=True)
    with ExitStack() as stack:
        fits = ["own"]
        if run.stage is not None and not run.last.exists():
            stack.enter_context(_claimed(run, run.stage))
            for path in run.stage.glob("*.ckpt"):
                try:
                    Checkpoint.read(path)
                except UserError:  # it can be trained again
                    path.unlink()
            fits = fits if (run.stage / training.HANDOVER).exists() else ["stage", "own"]
            print(
                f"{run.name}: {'trains' if 'stage' in fits else 'reuses'} the per-frame stage in {run.stage}",
                flush=True,
            )
        ranks.announce(run.folder, run.stage, fits)
        start, rows = training.resumed_from(run)
        minutes = expected_minutes(run, device, Checkpoint.read(start).stored["global_step"] if start else 0)
        print(
            f"{run.name}: expect {f'about {minutes:.0f} minutes' if minutes >= 1.5 else 'about a minute or less'}",
            flush=True,
        )
        for row in rows:  # so that every logger's curves are whole
            for logger in loggers:
                logger.log_metrics({name: value for name, value in row.items() if name != "step"}, int(row["step"]))
        if "stage" in fits:
            training.fit(run, "stage", loggers)
    spent: Any = training.fit(run, "own", loggers)
    _leave_the_group()
    (run.folder / ".plan").unlink()
    training.calibrate(run, device)
    curves_plot(read_history(run.folder / training.METRICS), run.name, run.folder / "curves.png")
    write_json(
        run.trained, {"train_frames": spent["frames"], "train_seconds": spent["seconds"], "data_wait": data_wait(spent)}
    )


def _leave_the_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _measure(measurement: Measurement, result: Result, active: Any) -> Result:
    if not result:
        measurement.store(result := measurement.accuracy())
        if active is not None:
            wandb_runs.log_images(
                active, "test/samples", measurement.scorer.samples(measurement.run.dataset.split["test"])
            )
    if "fps" not in result and SHARED_DEVICE not in os.environ:
        result = measurement.timed(result)
    if result != read_json(measurement.latest):
        score_plots(result, measurement.run.name, measurement.run.folder)
    measurement.store(result)
    if active is not None:
        wandb_runs.log_result(active, result)
    return result
