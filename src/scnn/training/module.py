"""The LightningModule."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from typing_extensions import override

from scnn.data.batch import Batch
from scnn.data.lineage import Lineage
from scnn.data.module import VideoData
from scnn.data.replay import replay
from scnn.errors import UserError
from scnn.evaluation.scoring import FRAMES_PER_CALL, within
from scnn.model import checkpoint
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import MAIN, Detector
from scnn.model.spec import DetectorSpec
from scnn.network.weights import load_exactly
from scnn.schemes.streaming import Snippets, stacked
from scnn.tasks import Prediction
from scnn.training.divergence import RecentLosses
from scnn.training.gathering import SegmentResults
from scnn.training.loss import Loss
from scnn.training.optimising import Optimising


class DetectorModule(LightningModule):
    """Trains a detector on a `VideoData`.

    `loss` holds the config's `loss.*` keys, and `pretrained` is a file of the backbone's weights. The remaining
    arguments are those of `Optimising`.
    """

    def __init__(
        self, spec: DetectorSpec, loss: dict[str, Any] | None = None, pretrained: Path | None = None, **optimising: Any
    ) -> None:
        super().__init__()
        self.optimising = Optimising(**optimising)
        self.save_hyperparameters({"loss": loss, **asdict(self.optimising)})
        self.detector = Detector(spec, pretrained)
        self.loss = Loss(self.detector.task.criterion, **loss or {})
        self.segment_results = SegmentResults()
        self.recent_losses = RecentLosses()
        self.lineage: Lineage = []  # the frames that its weights have seen before
        self.is_head_prepared = False
        self.is_pretraining = False  # it is logged, so that the curves show where the pretraining ends
        self.record: dict[str, Any] = {  # checkpoints store this
            "backbone": spec.backbone["_target_"],
            "engine": "auto",
            "spent": {"frames": 0, "seconds": 0.0, "waiting": 0.0},
            "warm": False,  # whether batch norm's statistics were learnt before the first snippet
            "validation": {},
        }

    @override
    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", *, trust: bool = False, **changes: Any
    ) -> Self:
        """Do as Lightning's does, for every released format. A part of the user's is built only with `trust`."""
        stored = Checkpoint.read(Path(checkpoint_path), trust)
        strict = changes.pop("strict", True) is not False
        changes.pop("weights_only", None)
        module = cls(**{"spec": stored.spec} | stored.contents.get("hyper_parameters", {}) | changes)
        module.restore(stored, strict)
        return module.to(map_location or "cpu")

    def restore(self, stored: Checkpoint, strict: bool = True) -> None:
        """Take a checkpoint's weights, and its record of the training so far."""
        self.load_state_dict(stored.contents["state_dict"], strict)
        self.on_load_checkpoint(stored.contents)

    def start_from(self, start: Checkpoint) -> None:
        """Take a trained detector's weights, to tune them."""
        load_exactly(self.detector, start.weights, start.path)
        self.is_head_prepared = self.record["warm"] = True
        self.lineage = start.run.get("lineage", [])

    @property
    def data(self) -> VideoData:
        """The trainer's DataModule."""
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @override
    def forward(self, frames: Tensor) -> Tensor:
        return self.detector(frames)

    @override
    def setup(self, stage: str) -> None:
        (height, width, _), spec = self.data.cache.shape, self.detector.spec
        if (height, width) != (spec.height, spec.width):
            raise UserError(f"the frames are {width}x{height} px, the detector's {spec.width}x{spec.height}")
        if self.lineage:
            self.data.respect(self.lineage)
        if not self.is_head_prepared:
            self.detector.prepare(self.data.dataset.boxes("train"))
            self.is_head_prepared = True

    @override
    def configure_optimizers(self) -> Any:
        steps, epochs = self.trainer.estimated_stepping_batches, self.trainer.max_epochs
        return self.optimising.configure(list(self.parameters()), steps, epochs)

    @override
    def on_fit_start(self) -> None:
        if self.trainer.world_size > 1:
            self.detector.synchronise_statistics()

    def losses(
        self, network: Detector, raw: Tensor, targets: Tensor, times: Tensor, labelled: Tensor
    ) -> dict[str, Tensor]:
        """Return each loss term and their weighted sum, for a head's output on B * n frames with labels [B, n, ...]."""
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(network.task.criterion.match(network.head, raw, targets, times, labelled))

    def _network_losses(self, network: Detector, batch: Batch) -> dict[str, Tensor]:
        # A few snippets are too few for batch statistics, so those learnt from shuffled frames are kept.
        learns_statistics = batch.shuffled or not self.record["warm"]
        if network.backbone.training != learns_statistics:
            network.backbone.train(learns_statistics)
        extras = {} if batch.sources is None else {"sources": batch.sources}
        if batch.background is not None:
            extras["background"] = batch.background.to(self.dtype)
        stages = network.stages
        raw = stages.raw_for(batch.frames, stages.encode(batch.frames.to(self.dtype), **extras))
        return self.losses(network, raw, batch.targets, batch.times, batch.labelled)

    def batch_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return a batch's loss terms and their sum. Each view's whole loss is one more term."""
        terms = self._network_losses(self.detector, batch)
        for name, windows in batch.views.items():
            terms[name] = self._network_losses(self.detector.networks[name], windows)["loss"]
            terms["loss"] = terms["loss"] + terms[name]
        return terms

    @override
    def training_step(self, batch: Batch, _: int) -> Tensor:
        self.record["warm"] |= batch.shuffled
        self.record["spent"]["waiting"] += perf_counter() - self.last_step_end
        self.record["spent"]["frames"] += batch.times.numel() * self.trainer.world_size
        terms = self.batch_losses(batch)
        self.recent_losses.add(self.global_step, terms)
        if self.recent_losses.is_due:
            self._check_losses()
        # Lightning would copy a plain number to the device, and a GPU waits for that.
        numbers = {"lr": self.trainer.optimizers[0].param_groups[0]["lr"], "pretraining": float(self.is_pretraining)}
        logged = {name: torch.full((), value, device=self.device) for name, value in numbers.items()}
        self.log_dict({f"train/{name}": term for name, term in terms.items()} | logged, batch_size=1)
        return terms["loss"]

    def _check_losses(self) -> None:
        """End a training that has diverged. This also comes before any validation or checkpoint."""
        if (mean := self.recent_losses.check(self.trainer.strategy)) is not None:
            self.trainer.progress_bar_metrics["train/loss"] = mean

    @override
    def on_train_start(self) -> None:
        self.last_step_end = perf_counter()

    on_train_epoch_start = on_validation_end = on_train_start

    @override
    def on_train_batch_end(self, outputs: Any, batch: Batch, _: int) -> None:
        now = perf_counter()
        self.record["spent"]["seconds"] += now - self.last_step_end
        self.last_step_end = now

    def _pixels(self, snippets: Snippets) -> Tensor:
        return stacked(snippets).to(self.device).to(self.dtype)

    def _run_segment(self, split: str, number: int) -> None:
        """Run a segment as a prediction would, and note the main network's loss on the way."""
        data, stages = self.data, self.detector.stages
        segment = self.segments[number]
        labels = data.dataset.labels(segment._replace(start=0))  # it may be run among the frames before it
        loss_sum, frame_count = 0.0, 0

        def run_main_network(snippets: Snippets) -> Tensor:
            nonlocal loss_sum, frame_count
            numbers = torch.tensor([[frame.number for frame in snippet] for snippet in snippets])
            frames = self._pixels(snippets)
            raw = stages.raw_for(frames, stages.encode(frames))
            picked = (column[numbers].to(self.device) for column in (labels.targets, labels.times, labels.labelled))
            loss_sum += self.losses(self.detector, raw, *picked)["loss"].item() * numbers.numel()
            frame_count += numbers.numel()
            return stages.decode(raw).unflatten(0, numbers.shape)

        def run_view(network: Detector, snippets: Snippets) -> Tensor:
            return network(self._pixels(snippets))

        calls: dict[str, Callable[[Snippets], Tensor]] = {
            name: run_main_network if name == MAIN else partial(run_view, network)
            for name, network in self.detector.networks.items()
        }
        noise = data.sampler.noise if split == "val" else 0.0
        frames = replay(data.dataset, data.cache, segment, self.detector.scheme.context, data.every, noise)
        detections = within(segment, self.detector.stream(frames, calls, FRAMES_PER_CALL, data.every))
        self.segment_results.update(number, detections, loss_sum / frame_count)

    def _score(self, split: str) -> dict[str, float]:
        """Score and log the segments of all processes. Validation also chooses the threshold."""
        results, dataset, evaluator = self.segment_results.compute(), self.data.dataset, self.detector.task.evaluator
        self.segment_results.reset()
        segments = [self.segments[result.segment] for result in results]
        if not any(dataset.frames_with_a_target(segment).any() for segment in segments):  # as in a sanity check
            return dict.fromkeys((*evaluator.logged_keys, "frames"), 0.0)
        predictions = [
            Prediction(dataset.labels(segment), result.detections)
            for segment, result in zip(segments, results, strict=True)
        ]
        if split == "val":
            self.detector.threshold = evaluator.choose_threshold(predictions)
        scores = evaluator.score(predictions, self.detector.threshold)
        frame_count = sum(len(result.detections) for result in results)
        loss = sum(result.loss * len(result.detections) for result in results) / frame_count
        logged = evaluator.logged_scores(scores)
        self.log_dict({f"{split}/{name}": value for name, value in (logged | {"loss": loss}).items()})
        return logged | {"frames": scores.frames}

    @override
    def on_validation_epoch_start(self) -> None:
        self._check_losses()
        self.detector.threshold = 0.0
        self.segments = self.data.segments("val")

    @override
    def on_test_epoch_start(self) -> None:
        self.segments = self.data.segments("test")

    @override
    def validation_step(self, segment: int, _: int) -> None:
        self._run_segment("val", segment)

    @override
    def test_step(self, segment: int, _: int) -> None:
        self._run_segment("test", segment)

    @override
    def on_validation_epoch_end(self) -> None:
        self.record |= {"validation": self._score("val"), "validated_frames": self.record["spent"]["frames"]}
        self.log("data_wait", data_wait(self.record["spent"]))

    @override
    def on_test_epoch_end(self) -> None:
        self._score("test")

    @override
    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        self._check_losses()
        dataset = self.data.dataset
        run = self.record | {
            "data": dataset.description,
            "data_fingerprint": dataset.fingerprint,
            "detect_every": self.data.every,
            "threshold": self.detector.threshold,
            "lineage": dataset.lineage,
        }
        contents[checkpoint.KEY] = checkpoint.header(self.detector.spec, run)

    @override
    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        run = contents[checkpoint.KEY]["run"]
        self.is_head_prepared = True
        self.detector.threshold, self.lineage = run["threshold"], run.get("lineage", [])
        self.record |= {"spent": dict(run["spent"]), "warm": run.get("warm", True)}
        self.record |= {"validation": run["validation"], "validated_frames": run.get("validated_frames")}


def data_wait(spent: dict[str, float]) -> float:
    """Return the percentage of the training time that went to reading, extraction and augmentation."""
    return 100 * spent["waiting"] / max(spent["seconds"], 1e-9)
