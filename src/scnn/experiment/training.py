"""One run, from its config to its result."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import torch
from filelock import FileLock, Timeout
from omegaconf import OmegaConf
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.loggers import WandbLogger

from scnn.data.cache import FrameCache
from scnn.data.module import Feeding, SnippetData
from scnn.engine.hardware import usable_cores
from scnn.engine.runner import Runner
from scnn.errors import UserError
from scnn.experiment import measuring, tracking
from scnn.experiment.checkpointing import BestAndLast
from scnn.experiment.job import Run
from scnn.experiment.module import DetectorModule
from scnn.experiment.trainer import make_trainer
from scnn.files import write_json, write_text
from scnn.inference.checkpoint import Checkpoint
from scnn.inference.evaluation import Scorer
from scnn.report.summary import describe_size, summary


def execute(run: Run, *, timed: bool = True) -> None:
    """Train or resume, test, and time. Of several processes the first alone tests, once the others have left."""
    config, checkpoints = run.config, BestAndLast(run.best, run.last)
    trainer = make_trainer(config.trainer, run.folder, checkpoints)
    cache = FrameCache(run.dataset.clips, run.spec.height, run.spec.width, config.cache)
    scorer = Scorer(run.dataset, cache, config.detect_every, config.loss.degree)
    engine = measuring.engine_for(run, trainer.strategy.root_device)
    engine.check()
    if not trainer.is_global_zero:
        _fit(run, trainer, checkpoints, scorer)
        return
    with ExitStack() as stack:
        _claim(run, stack)
        if run.result.exists():
            print(f"{run.job.name}: finished by another process", flush=True)
            return
        write_text(run.folder / "config.yaml", OmegaConf.to_yaml(asdict(config)))
        resuming = " (resuming from its last checkpoint)" * run.last.exists()
        print(f"{run.job.name}{resuming}: {describe_size(measuring.identity(run))}, in {run.folder}", flush=True)
        active = stack.enter_context(track(run))
        if active is not None:
            trainer.logger = WandbLogger(experiment=active)
        module = _fit(run, trainer, checkpoints, scorer)
        spent = {"train_frames": module.spent["frames"], "train_seconds": module.spent["seconds"]}
        spent["data_wait"] = module.data_wait
        best = Checkpoint.read(run.best)
        runner = Runner(best.detector(trust=True), engine)
        result = measuring.identity(run) | spent | measuring.accuracy(run, scorer, best, runner)
        if active is not None:
            tracking.log_images(active, "test/samples", measuring.samples(run, scorer, runner))
        if timed:
            result = measuring.with_speeds([(run, result)], engine)[0]
        if active is not None:
            tracking.log_result(active, result)
        write_json(run.result if timed else run.untimed, result)
    print(summary(result, run.best), flush=True)


def track(run: Run) -> Any:
    job, outputs = run.job, run.config.cache.parent
    flat = tracking.flat_config(job) | {"folder": run.folder.name}
    return tracking.tracked(run.config.wandb, outputs, name=job.name, group=job.group, job_type="train", config=flat)


def log_finished(run: Run) -> None:
    """A W&B agent's trial needs its metrics, even if the work was done before."""
    with track(run) as active:
        if active is not None:
            tracking.log_result(active, json.loads(run.result.read_bytes()))


def _claim(run: Run, stack: ExitStack) -> None:
    run.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.folder / ".lock")
    try:
        stack.enter_context(lock.acquire(timeout=0))
    except Timeout:
        print(f"{run.job.name}: another process is running it; waiting", flush=True)
        stack.enter_context(lock.acquire())
    for scrap in run.folder.rglob(".*.part"):
        scrap.unlink()


def _fit(run: Run, trainer: Trainer, checkpoints: BestAndLast, scorer: Scorer) -> DetectorModule:
    config = run.config
    seed_everything(config.seed, verbose=False)
    module = DetectorModule(run, scorer)
    on_gpu = trainer.strategy.root_device.type == "cuda"
    feeding = Feeding(
        batch_frames=config.recipe.batch_frames,
        batch_snippets=config.recipe.batch_snippets,
        per_frame_share=config.per_frame_share,
        every=config.detect_every,
        ica=config.scnn.ica,
        augmentation=config.augment,
        seed=config.seed,
        # On a CPU, workers would only take cores from the network.
        workers=min(2, usable_cores() - 1) * on_gpu if config.workers == "auto" else config.workers,
    )
    data = SnippetData(run.dataset, scorer.cache, run.spec, feeding)
    try:
        if run.start is not None and not run.last.exists():  # so that tuning is kept only where it helps
            trainer.validate(module, data, verbose=False)
        trainer.fit(module, data, ckpt_path=run.last if run.last.exists() else None, weights_only=True)
        if checkpoints.validated_step != trainer.global_step or not run.best.exists():
            trainer.validate(module, data, verbose=False)
            if not run.last.exists():
                trainer.save_checkpoint(run.last)
    except SystemExit as stop:  # Lightning leaves this way on a signal, and with status 0 on SIGTERM
        raise KeyboardInterrupt from stop
    except torch.OutOfMemoryError as error:
        raise UserError("out of GPU memory; lower recipe.batch_frames and recipe.batch_snippets") from error
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    return module
