"""Checkpoints, each written whole or not at all."""

import math
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO
from typing_extensions import override

from scnn.errors import UserError, first_line
from scnn.files import atomic
from scnn.model.checkpoint import Checkpoint as Stored
from scnn.training.history import History


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the file. Lightning writes in the temporary folder, which may be on another file system."""

    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with atomic(Path(path)) as scratch, scratch.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch hides the system's reason behind one of its own
            reason = getattr(error.__context__ or error, "strerror", None) or first_line(error)
            raise UserError(f"cannot write {path}: {reason}. The same command resumes the run") from error


def _save_history(trainer: Trainer) -> None:
    """Write the logged rows before the checkpoint: a training that resumes from it does not log them again."""
    for logger in trainer.loggers:
        if isinstance(logger, History):
            logger.finalize("running")


class Last(Checkpoint):
    """Saves the end of each epoch, where a training resumes."""

    heading = "validation"

    def __init__(self, last: Path) -> None:
        self.last = last

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        _save_history(trainer)
        trainer.save_checkpoint(self.last, weights_only=False)

    @override
    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking and trainer.is_global_zero:
            keys = module.detector.task.evaluator.logged_keys
            scores = ", ".join(f"{key} {module.record['validation'][key]:.1f}" for key in keys)
            print(f"after {module.record['spent']['frames']:,} frames: {self.heading} {scores}", flush=True)


class BestAndLast(Last):
    """Also saves the weights with the highest validation objective. The file itself holds the score to beat."""

    def __init__(self, best: Path, last: Path) -> None:
        self.best, self.last = best, last

    @override
    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self.objective = module.detector.task.evaluator.objective_key
        score = -math.inf
        if trainer.is_global_zero and self.best.exists():  # saving is collective, and nodes may see the file late
            score = Stored.read(self.best).run["validation"][self.objective]
        self.score = trainer.strategy.broadcast(score)

    @override
    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        super().on_validation_end(trainer, module)
        if not trainer.sanity_checking and (score := module.record["validation"][self.objective]) > self.score:
            self.score = score
            trainer.save_checkpoint(self.best, weights_only=True)


class Handover(Last):
    """Ends a training after a share of its steps, and saves it there for others to go on with.

    Lightning logs a step only after its hooks, so the file gets its name once the training has ended.
    """

    heading = "validation of the pretraining"

    def __init__(self, path: Path, last: Path, share: float) -> None:
        self.path, self.last, self.share, self.saved = path, last, share, False
        self.pending = path.with_suffix(".pending")

    def _save(self, trainer: Trainer) -> None:
        if not self.saved:
            self.saved = True
            trainer.save_checkpoint(self.pending, weights_only=False)

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step >= max(1, int(self.share * trainer.estimated_stepping_batches)):
            self._save(trainer)
            trainer.should_stop = True

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not self.saved:  # resuming from here would train a step too many
            super().on_train_epoch_end(trainer, module)

    @override
    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer)  # a callback of the user's may have ended it sooner
        _save_history(trainer)
        if trainer.is_global_zero:
            self.pending.replace(self.path)
        trainer.strategy.barrier()
