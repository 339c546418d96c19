"""The LightningModule."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from scnn.data.drawing import Batch
from scnn.data.lineage import Lineage
from scnn.data.module import VideoData
from scnn.data.replay import CachedFrame, replay
from scnn.errors import UserError
from scnn.model import checkpoint
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec
from scnn.network.weights import load_exactly
from scnn.schemes.streaming import Detect, Frame, Passes, stacked
from scnn.training.gathering import Gathered
from scnn.training.loss import Loss
from scnn.training.optimising import Optimising

SCORED_FRAMES = 64  # a call


class DetectorModule(LightningModule):
    """`loss` holds the config's `loss.*` keys, and `pretrained` is a file of the backbone's weights.

    The remaining arguments are those of `Optimising`.
    """

    def __init__(
        self, spec: DetectorSpec, loss: dict[str, Any] | None = None, pretrained: Path | None = None, **optimising: Any
    ) -> None:
        super().__init__()
        self.optimising = Optimising(**optimising)
        self.save_hyperparameters({"loss": loss, **asdict(self.optimising)})
        self.detector = Detector(spec, pretrained)
        self.loss = Loss(self.detector.task, **loss or {})
        self.gathered = Gathered()
        self.lineage: Lineage = []  # the frames that its weights have met before
        self.prepared = False  # whether the head has seen the training targets
        # Checkpoints store this. `warm` says that batch norm's statistics were learnt before the first snippet.
        self.record: dict[str, Any] = {"backbone": spec.backbone["_target_"], "engine": "auto", "detect_every": 1}
        self.record |= {"spent": {"frames": 0, "seconds": 0.0, "waiting": 0.0}, "warm": False, "validation": {}}

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", *, trust: bool = False, **changes: Any
    ) -> Self:
        """As Lightning's, but it opens every released format, and calls a part of the user's only with `trust`."""
        stored = Checkpoint.read(Path(checkpoint_path), trust)
        settings = stored.stored.get("hyper_parameters", {})
        strict, _ = changes.pop("strict", True), changes.pop("weights_only", None)
        module = cls(**{"spec": stored.spec} | settings | changes)
        module.restore(stored, strict is not False)
        return module.to(map_location or "cpu")

    def restore(self, stored: Checkpoint, strict: bool = True) -> None:
        self.load_state_dict(stored.stored["state_dict"], strict)
        self.on_load_checkpoint(stored.stored)

    def start_from(self, start: Checkpoint) -> None:
        """Take a trained detector's weights, to tune them."""
        load_exactly(self.detector, start.weights, start.path)
        self.prepared = self.record["warm"] = True
        self.lineage = start.run.get("lineage", [])

    @property
    def data(self) -> VideoData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def forward(self, frames: Tensor) -> Tensor:
        return self.detector(frames)

    def setup(self, stage: str) -> None:
        data, spec = self.data, self.detector.spec
        if (data.height, data.width) != (spec.height, spec.width):
            raise UserError(f"the frames are {data.width}x{data.height} px, the detector's {spec.width}x{spec.height}")
        if self.lineage:
            data.follow(self.lineage)
        if not self.prepared:
            self.detector.prepare(data.dataset.visible_targets("train"))
            self.prepared = True

    def on_fit_start(self) -> None:
        if self.trainer.world_size > 1:
            self.detector.synchronise_statistics()

    def losses(self, detector: Detector, raw: Tensor, *known: Tensor) -> dict[str, Tensor]:
        """`known` are the targets, the times, and which frames are labelled."""
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(detector.task.match(detector.head, raw, *known))

    def _now(self) -> float:
        """Once the device has done what it was given, so that each part's time counts as its own."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return perf_counter()

    def _terms(self, detector: Detector, batch: Batch) -> dict[str, Tensor]:
        # A few snippets are too few for batch statistics, so those learnt from unrelated frames are kept.
        if detector.backbone.training == (frozen := self.record["warm"] and not batch.unrelated):
            detector.backbone.train(not frozen)
        stages, start = detector.stages, self._now()
        more = {} if batch.background is None else {"background": batch.background.to(self.dtype)}
        planes = stages.encode(batch.frames.to(self.dtype), seed=batch.seed, **more)
        self.record["spent"]["waiting"] += self._now() - start
        return self.losses(detector, stages.raw_for(batch.frames, planes), batch.targets, batch.times, batch.labelled)

    def terms(self, batch: Any) -> dict[str, Tensor]:
        """Each view's whole loss is one more term."""
        terms = self._terms(self.detector, batch)
        views = {name: self._terms(self.detector.views[name], own)["loss"] for name, own in batch.views.items()}
        return terms | views | {"loss": sum(views.values(), terms["loss"])}

    def training_step(self, batch: Batch, _: int) -> Tensor:
        self.record["warm"] |= batch.unrelated
        self.record["spent"]["waiting"] += self._now() - self.mark
        self.record["spent"]["frames"] += batch.times.numel() * self.trainer.world_size
        terms = self.terms(batch)
        if not terms["loss"].isfinite():
            shown = ", ".join(f"{name} {term:.3g}" for name, term in terms.items())
            raise UserError(
                f"the loss is not finite at step {self.global_step} ({shown}). Lower recipe.lr or the loss weights"
            )
        self.log("train/loss", loss := terms.pop("loss"), prog_bar=True, batch_size=1)
        self.log_dict({f"train/{name}": term for name, term in terms.items()}, batch_size=1)
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"], batch_size=1)
        return loss

    def on_train_start(self) -> None:
        self.mark = perf_counter()

    on_train_epoch_start = on_validation_end = on_train_start

    def on_train_batch_end(self, outputs: Any, batch: Batch, _: int) -> None:
        now = self._now()
        self.record["spent"]["seconds"] += now - self.mark
        self.mark = now

    def _pixels(self, snippets: Sequence[Sequence[Frame]]) -> Tensor:
        return stacked(snippets).to(self.device).to(self.dtype)

    def _detections(self, detector: Detector, snippets: Sequence[Sequence[Frame]]) -> Tensor:
        return detector(self._pixels(snippets)).float()

    def _score_step(self, part: str, index: int) -> None:
        data, stages, losses = self.data, self.detector.stages, []
        segment = data.dataset.split[part][index]
        whole = data.dataset.labels(segment._replace(start=0))

        def detect(snippets: Sequence[Sequence[CachedFrame]]) -> Tensor:
            numbers = torch.tensor([[frame.number for frame in snippet] for snippet in snippets])
            known = (own[numbers].to(self.device) for own in (whole.targets, whole.times, whole.labelled))
            frames = self._pixels(snippets)
            raw = stages.raw_for(frames, stages.encode(frames))
            loss = self.losses(self.detector, raw, *known)["loss"]
            losses.append((loss.item(), numbers.numel()))
            return stages.decode(raw).float().unflatten(0, numbers.shape)

        def passes(detector: Detector, run: Detect) -> Passes:
            views = {name: passes(view, partial(self._detections, view)) for name, view in detector.views.items()}
            return Passes(run, max(1, SCORED_FRAMES // detector.scheme.span), views)

        noise = data.drawn.noise * (part == "val")
        frames = replay(data.dataset, data.cache, segment, self.detector.scheme.reach, data.every, noise)
        found = self.detector.stream(frames, passes(self.detector, detect), data.every)
        detections = torch.stack([detection for frame, detection in found if frame.number >= segment.start])
        loss = sum(value * frames for value, frames in losses) / sum(frames for _, frames in losses)
        self.gathered.update(index, detections, loss)

    def _scores(self, part: str) -> dict[str, float]:
        rows, dataset, task = self.gathered.compute(), self.data.dataset, self.detector.task
        self.gathered.reset()
        labelled = [(dataset.labels(dataset.split[part][index]), found) for index, found, _ in rows]
        if not any(len(task.visible(labels.targets)) for labels, _ in labelled):  # as in a sanity check's few segments
            return dict.fromkeys((*task.headline, "frames"), 0.0)
        if part == "val":
            task.threshold = task.choose_threshold(labelled)
        scores = task.score(labelled)
        loss = sum(loss * len(found) for _, found, loss in rows) / sum(len(found) for _, found, _ in rows)
        self.log_dict({f"{part}/{name}": scores[name] for name in task.headline} | {f"{part}/loss": loss})
        return {name: scores[name] for name in (*task.headline, "frames")}

    def on_validation_epoch_start(self) -> None:
        self.detector.task.threshold = 0.0

    def validation_step(self, segment: int, _: int) -> None:
        self._score_step("val", segment)

    def test_step(self, segment: int, _: int) -> None:
        self._score_step("test", segment)

    def on_validation_epoch_end(self) -> None:
        self.record |= {"validation": self._scores("val"), "validated_frames": self.record["spent"]["frames"]}
        self.log("data_wait", data_wait(self.record["spent"]))

    def on_test_epoch_end(self) -> None:
        self._scores("test")

    def configure_optimizers(self) -> Any:
        return self.optimising.configure(
            list(self.parameters()), self.trainer.estimated_stepping_batches, self.trainer.max_epochs
        )

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        dataset = self.data.dataset
        data: dict[str, Any] = {
            "data": dataset.description,
            "data_fingerprint": dataset.fingerprint,
            "detect_every": self.data.every,
        }
        data |= {"threshold": self.detector.task.threshold, "lineage": dataset.lineage}
        stored[checkpoint.KEY] = checkpoint.header(self.detector.spec, self.record | data)

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        run, self.prepared = stored[checkpoint.KEY]["run"], True
        self.detector.task.threshold, self.lineage = run["threshold"], run.get("lineage", [])
        self.record |= {"spent": dict(run["spent"]), "warm": run.get("warm", True)}
        self.record |= {"validation": run["validation"], "validated_frames": run.get("validated_frames")}


def data_wait(spent: dict[str, float]) -> float:
    return 100 * spent["waiting"] / max(spent["seconds"], 1e-9)
