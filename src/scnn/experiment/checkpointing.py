"""The best and the last checkpoint, each written whole or not at all."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from scnn.files import atomic


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, which may be on another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)


class BestAndLast(Checkpoint):
    """`best` has the highest validation mean IoU. `last` is the end of the latest epoch, where a run resumes."""

    def __init__(self, best: Path, last: Path) -> None:
        self.best, self.last = best, last
        self.score, self.validated_step = -1.0, -1

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        scores, self.validated_step = module.validation, trainer.global_step
        if improved := scores["mean_iou"] > self.score:
            self.score = scores["mean_iou"]
            trainer.save_checkpoint(self.best, weights_only=True)
        if trainer.is_global_zero:
            line = f"step {trainer.global_step}: validation mAP {scores['map']:.1f}, mean IoU {scores['mean_iou']:.1f}"
            print(line + " (best)" * improved, flush=True)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.last)

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.score, "validated_step": self.validated_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.score, self.validated_step = state["score"], state["validated_step"]
