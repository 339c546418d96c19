"""A run's training as two plain fits: pretraining on shuffled frames, which runs share, and then its tuning."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from scnn.engine.engine import Engine
from scnn.errors import UserError, first_line
from scnn.evaluation.calibrating import calibrate_on
from scnn.evaluation.choosing import Trial, cheapest, try_arguments
from scnn.experiment.run import Run
from scnn.experiment.trainer import make_trainer
from scnn.files import digest
from scnn.model.checkpoint import KEY, Checkpoint
from scnn.model.spec import DetectorSpec
from scnn.network.weights import read_tensors
from scnn.training.checkpointing import AtomicCheckpointIO, BestAndLast, Handover
from scnn.training.history import History, Row, read_history
from scnn.training.module import DetectorModule

HANDOVER, METRICS = "handover.ckpt", "metrics.csv"


class ResumePoint(NamedTuple):
    """The checkpoint that a training goes on from, and what was logged before it."""

    checkpoint: Checkpoint | None
    rows: list[Row]

    @property
    def path(self) -> Path | None:
        """The checkpoint's file."""
        return self.checkpoint.path if self.checkpoint else None


def resume_point(run: Run) -> ResumePoint:
    """Find the furthest checkpoint of a run, or else of its pretraining."""
    places = {run.last: run.folder}
    if (shared := run.pretraining_folder) is not None:
        places |= {shared / HANDOVER: shared, shared / "last.ckpt": shared}
    for path, folder in places.items():
        if path.exists():
            checkpoint = Checkpoint.read(path)
            step = checkpoint.contents["global_step"]
            return ResumePoint(checkpoint, [row for row in read_history(folder / METRICS) if row["step"] < step])
    return ResumePoint(None, [])


def _prepare(run: Run, spec: DetectorSpec, folder: Path, saving: Callback) -> tuple[Trainer, DetectorModule]:
    seed_everything(run.config.seed, verbose=False)
    module = run.module(spec)
    groups = (f"{group}={run.names[group]}" for group in ("backbone", "size", "head", "task", "scheme"))
    module.record |= {
        "backbone": run.names["backbone"],
        "engine": run.facts.config.engine,  # as asked for, since another machine may open the checkpoint
        "method": digest(run.choices),
        "architecture": " ".join([*groups, f"input={run.config.input}"]),
    }
    return make_trainer(run.config.trainer, run.config.callbacks, folder, [saving]), module


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except SystemExit as stop:  # Lightning leaves this way on a signal, and with status 0 on SIGTERM
        raise KeyboardInterrupt from stop
    except torch.OutOfMemoryError as error:
        raise UserError("out of GPU memory; lower recipe.batch_frames and recipe.batch_snippets") from error
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, MisconfigurationException) or "Early stopping conditioned" in str(error):
            raise UserError(f"Lightning: {first_line(error)}") from error
        raise


@_plain_errors()
def pretrain(run: Run, start: ResumePoint, loggers: Sequence[Logger]) -> None:
    """Train the per-frame network for the first steps of the run's schedule."""
    folder, spec = run.pretraining_folder, run.spec.pretraining
    assert folder is not None
    saving = Handover(folder / HANDOVER, folder / "last.ckpt", run.config.recipe.per_frame_share)
    trainer, module = _prepare(run, spec, folder, saving)
    module.is_pretraining = True
    trainer.loggers = [*loggers, History(folder / METRICS, start.rows)]
    trainer.fit(module, run.data(spec, every=1, per_frame_share=1), ckpt_path=start.path, weights_only=True)
    saving.last.unlink(missing_ok=True)


@_plain_errors()
def tune(run: Run, start: ResumePoint, loggers: Sequence[Logger]) -> dict[str, float]:
    """Train the run's detector to the end. Return the frames and seconds spent, those of its pretraining included."""
    if run.pretraining_folder is not None and start.path not in (run.last, run.pretraining_folder / HANDOVER):
        raise UserError(f"{run.pretraining_folder} was emptied while this run needed it; run the same command again")
    spec = run.spec.trained
    trainer, module = _prepare(run, spec, run.folder, BestAndLast(run.best, run.last))
    data = run.data(spec, run.config.detect_every, per_frame_share=0)
    if start.path != run.last and (
        start.checkpoint or run.facts.init_checkpoint
    ):  # so that tuning is kept only if it helps
        if start.checkpoint:
            module.restore(start.checkpoint)
        trainer.validate(module, data, verbose=False)
    trainer.loggers = [*loggers, History(run.folder / METRICS, start.rows)]
    trainer.fit(module, data, ckpt_path=start.path, weights_only=True)
    if is_saved := trainer.strategy.broadcast(run.last.exists()):  # a spawning strategy hands back the weights alone
        module.restore(Checkpoint.read(run.last))
    if module.record.get("validated_frames") != module.record["spent"]["frames"]:
        trainer.validate(module, data, verbose=False)
    if not is_saved:
        trainer.save_checkpoint(run.last, weights_only=False)
    return module.record["spent"]


def choose_arguments(run: Run, engine: Engine) -> None:
    """Let validation choose what the scheme leaves open, and write that into the best checkpoint."""
    detector = replace(run.read_best(), spec=run.spec).detector()
    if (search := detector.scheme.search()) is None:
        return

    def described(trial: Trial) -> str:
        return " ".join(f"scheme.{name}={value}" for name, value in trial.arguments.items())

    trials = []
    for trial in try_arguments(search, detector, run.dataset, engine, run.config.detect_every):
        print(f"{described(trial)}: {-trial.loss:+.1f} points on validation, ceiling {trial.ceiling:.1f}x", flush=True)
        trials.append(trial)
    chosen = cheapest(trials, search.tolerance)
    print(f"Validation chose {described(chosen)}", flush=True)
    contents = read_tensors(run.best)
    contents[KEY]["spec"]["scheme"] = run.spec.scheme | chosen.arguments
    contents[KEY]["run"] |= {"chosen": chosen.arguments, "validation": chosen.scores}
    AtomicCheckpointIO().save_checkpoint(contents, run.best)


def add_calibration(run: Run, device: torch.device) -> None:
    """Add to the best checkpoint what int8 needs."""
    contents = read_tensors(run.best)
    contents[KEY]["run"]["calibration"] = calibrate_on(run.dataset, run.read_best().detector().to(device))
    AtomicCheckpointIO().save_checkpoint(contents, run.best)
