"""The LightningModule."""

import math
from time import perf_counter
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from scnn.data.module import Batch
from scnn.data.splits import Segment
from scnn.detection.boxes import cluster_anchors
from scnn.detection.loss import loss_terms
from scnn.detection.metrics import Accuracy
from scnn.errors import UserError
from scnn.experiment.job import Run
from scnn.files import digest
from scnn.inference import checkpoint
from scnn.inference.evaluation import Scorer

HEADLINE = ("map", "hit_rate", "mean_iou", "frames")


class DetectorModule(LightningModule):
    def __init__(self, run: Run, scorer: Scorer) -> None:
        super().__init__()
        self.run, self.scorer, self.config = run, scorer, run.config
        self.detector = run.detector()
        if run.start is None:
            anchors = self.detector.head.anchors
            anchors.copy_(cluster_anchors(run.dataset.boxes_in("train")[:, 2:], len(anchors)))
        self.accuracy = Accuracy(run.dataset.labels)
        self.validation: dict[str, float] = {}
        self.spent = {"frames": 0, "seconds": 0.0, "waiting": 0.0}

    def on_fit_start(self) -> None:
        if self.trainer.world_size > 1:
            self.detector.synchronise_statistics()

    def training_step(self, batch: Batch, _: int) -> Tensor:
        # A few snippets are too few for batch statistics, so those learnt from unrelated frames are kept.
        warm = self.run.start is not None or self.config.per_frame_share > 0
        if self.detector.backbone.training == (frozen := warm and batch.form is not None):
            self.detector.backbone.train(not frozen)
        features = self.detector.features(batch.frames if batch.form is None else batch.form)
        raw, weights = self.detector.raw(features), self.config.loss
        with torch.autocast(self.device.type, enabled=False):
            terms = loss_terms(self.detector.head, raw, batch.targets, batch.times, weights.alpha, weights.degree)
        loss = sum((getattr(weights, name) * term for name, term in terms.items()), raw.new_zeros(()))
        if not loss.isfinite():
            shown = ", ".join(f"{name} {term:.3g}" for name, term in terms.items())
            raise UserError(
                f"the loss is not finite at step {self.global_step} ({shown}). Lower recipe.lr or the loss weights"
            )
        if self.trainer.loggers and (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train/{name}": term for name, term in terms.items()}, batch_size=1)
        self.log("train/loss", loss, prog_bar=True, batch_size=1)
        return loss

    def on_train_epoch_start(self) -> None:
        self.mark = perf_counter()

    def on_train_batch_start(self, batch: Batch, _: int) -> None:
        self.spent["waiting"] += perf_counter() - self.mark  # reading, augmentation and extraction

    def on_train_batch_end(self, outputs: Any, batch: Batch, _: int) -> None:
        now = perf_counter()
        self.spent["seconds"] += now - self.mark
        self.spent["frames"] += batch.times.numel() * self.trainer.world_size
        self.mark = now

    def validation_step(self, segment: Segment, _: int) -> None:
        span = self.run.spec.span
        found = self.scorer.detections(
            lambda frames: self.detector(frames.to(self.device)).float(), span, max(1, 64 // span), segment
        )
        self.scorer.update(self.accuracy, segment, found)

    def on_validation_epoch_end(self) -> None:
        scores = self.accuracy.compute()
        self.accuracy.reset()
        self.validation = {name: scores[name] for name in HEADLINE}
        logged = {f"val/{name}": scores[name] for name in HEADLINE[:3]}
        self.log_dict(logged | {"data_wait": self.data_wait}, rank_zero_only=True)

    def on_validation_end(self) -> None:
        self.mark = perf_counter()

    @property
    def data_wait(self) -> float:
        return 100 * self.spent["waiting"] / max(self.spent["seconds"], 1e-9)

    def configure_optimizers(self) -> Any:
        recipe, parameters = self.config.recipe, list(self.detector.parameters())
        rate = recipe.lr if self.run.start is None else recipe.tuning_lr
        optimiser: torch.optim.Optimizer
        if recipe.optimiser == "sgd":
            optimiser = torch.optim.SGD(parameters, rate, recipe.momentum, weight_decay=recipe.weight_decay)
        else:
            groups: list[dict[str, Any]] = [
                {"params": [parameter for parameter in parameters if parameter.dim() > 1]},
                {"params": [parameter for parameter in parameters if parameter.dim() <= 1], "weight_decay": 0.0},
            ]
            optimiser = torch.optim.AdamW(groups, rate, (recipe.momentum, 0.99), weight_decay=recipe.weight_decay)
        steps = max(1, self.trainer.estimated_stepping_batches)

        def factor(step: int) -> float:
            decay = (1 + math.cos(math.pi * min(1, step / steps))) / 2 if recipe.schedule == "cosine" else 1
            return decay * min(1, (step + 1) / max(1, recipe.warmup * steps))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        config = self.config
        run = {
            "architecture": f"backbone={self.run.job.backbone} size={config.size.name} head={config.head.name}",
            "backbone": self.run.job.backbone,
            "data": config.data.portable(),
            "data_fingerprint": self.run.dataset.fingerprint,
            "engine": config.engine,
            "detect_every": config.detect_every,
            "loss_degree": config.loss.degree,
            "method": digest(self.run.choices),
            "spent": dict(self.spent),
            "validation": self.validation,
        }
        stored[checkpoint.KEY] = checkpoint.header(self.run.spec, run)

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        self.spent = dict(stored[checkpoint.KEY]["run"]["spent"])
