"""A run's training: the shared per-frame stage, then its own steps."""

from collections.abc import Sequence
from pathlib import Path

import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from scnn.data.cache import FrameCache
from scnn.data.clip import spread_over
from scnn.data.replay import replay
from scnn.engine.calibration import ADJACENT_FRAMES, calibration
from scnn.errors import UserError, first_line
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
CALIBRATION_CLIPS = 12


def resumed_from(run: Run) -> tuple[Path | None, list[Row]]:
    """The checkpoint that its training goes on from, and what was logged before that."""
    places = [(run.last, run.folder), *((run.stage / name, run.stage) for name in (HANDOVER, "last.ckpt") if run.stage)]
    for checkpoint, folder in places:
        if checkpoint.exists():
            step = Checkpoint.read(checkpoint).stored["global_step"]
            return checkpoint, [row for row in read_history(folder / METRICS) if row["step"] < step]
    return None, []


def _prepare(run: Run, spec: DetectorSpec, folder: Path, saving: Callback) -> tuple[Trainer, DetectorModule]:
    seed_everything(run.config.seed, verbose=False)
    module, names = run.module(spec), run.job.names
    module.record |= {"backbone": names["backbone"], "engine": run.config.engine, "method": digest(run.choices)}
    groups = (f"{group}={names[group]}" for group in ("backbone", "size", "head", "task", "scheme"))
    module.record["architecture"] = " ".join([*groups, f"input={run.input}"])
    return make_trainer(run.trainer, run.config.callbacks, folder, [saving]), module


def train_stage(run: Run, loggers: Sequence[Logger]) -> None:
    """The per-frame network, for the first steps of the run's own schedule."""
    assert run.stage is not None
    saving = Handover(run.stage / HANDOVER, run.stage / "last.ckpt", run.per_frame_share)
    trainer, module = _prepare(run, run.spec.stage, run.stage, saving)
    checkpoint, rows = resumed_from(run)
    trainer.loggers = [*loggers, History(run.stage / METRICS, rows)]
    data = run.data(run.spec.stage, 1, trainer.strategy.root_device.type == "cuda", per_frame_share=1)
    trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
    saving.last.unlink(missing_ok=True)


def train(run: Run, loggers: Sequence[Logger]) -> dict[str, float]:
    """Returns the frames and seconds spent, those of the stage included."""
    trainer, module = _prepare(run, run.spec, run.folder, BestAndLast(run.best, run.last))
    checkpoint, rows = resumed_from(run)
    data = run.data(run.spec, run.config.detect_every, trainer.strategy.root_device.type == "cuda", per_frame_share=0)
    if run.stage is not None and checkpoint not in (run.last, run.stage / HANDOVER):
        raise UserError(f"{run.stage} was emptied while this run needed it; run the same command again")
    if checkpoint != run.last and (checkpoint or run.start):  # so that tuning is kept only where it helps
        if checkpoint:
            module.restore(Checkpoint.read(checkpoint))
        trainer.validate(module, data, verbose=False)
    trainer.loggers = [*loggers, History(run.folder / METRICS, rows)]
    trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
    if run.last.exists():  # a strategy that spawns its processes hands back the weights alone
        module.restore(Checkpoint.read(run.last))
    if module.record.get("validated_frames") != module.record["spent"]["frames"]:
        trainer.validate(module, data, verbose=False)
    if not run.last.exists():
        trainer.save_checkpoint(run.last, weights_only=False)
    return module.record["spent"]


def calibrate(run: Run, device: torch.device) -> None:
    """Add to the best checkpoint what int8 needs, from some of the training frames."""
    detector, dataset, clips = run.read_best().detector().to(device), run.dataset, []
    cache = FrameCache(dataset.clips, run.spec.height, run.spec.width, run.config.cache)
    for own in spread_over(dataset.split["train"], CALIBRATION_CLIPS):
        start = max(own.start, (own.start + own.stop - detector.scheme.reach) // 2)
        stop = min(own.stop, start + max(ADJACENT_FRAMES, detector.scheme.reach))
        clips.append(replay(dataset, cache, own._replace(start=start, stop=stop), 1, 1))
    contents = read_tensors(run.best)
    contents[KEY]["run"]["calibration"] = calibration(detector, clips)
    AtomicCheckpointIO().save_checkpoint(contents, run.best)


def fit(run: Run, name: str, loggers: Sequence[Logger]) -> dict[str, float] | None:
    """`name` is `stage` or `own`."""
    try:
        return train_stage(run, loggers) if name == "stage" else train(run, loggers)  # type: ignore[func-returns-value]
    except SystemExit as stop:  # Lightning leaves this way on a signal, and with status 0 on SIGTERM
        raise KeyboardInterrupt from stop
    except torch.OutOfMemoryError as error:
        raise UserError("out of GPU memory; lower recipe.batch_frames and recipe.batch_snippets") from error
    except (MisconfigurationException, RuntimeError) as error:
        if not isinstance(error, MisconfigurationException) and "Early stopping conditioned" not in str(error):
            raise
        raise UserError(f"Lightning: {first_line(error)}") from error
