"""Lightning's Trainer from the `trainer.*` keys."""

import inspect
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from scnn.engine.hardware import choose_dtype
from scnn.errors import UserError, first_line
from scnn.experiment.checkpointing import AtomicCheckpointIO

# A run needs these as it sets them.
FIXED: dict[str, Any] = {
    "logger": False,
    "use_distributed_sampler": False,
    "enable_checkpointing": True,
    "sync_batchnorm": False,
}
RESERVED = (*FIXED, "callbacks", "plugins", "default_root_dir", "barebones", "overfit_batches")
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
PRECISIONS = ("auto", "32", "32-true", "bf16-mixed")


def check_settings(settings: dict[str, Any]) -> None:
    for key in settings:
        if key in RESERVED:
            raise UserError(f"trainer.{key} is set by scnn itself")
        if key not in inspect.signature(Trainer).parameters:
            raise UserError(f"unknown key trainer.{key}; it is not an argument of Lightning's Trainer")
    for key, known in (
        ("strategy", STRATEGIES),
        ("precision", PRECISIONS),
        ("accelerator", ("auto", "cpu", "gpu", "cuda")),
    ):
        if str(settings.get(key, "auto")) not in known:
            raise UserError(f"trainer.{key} must be one of {', '.join(known)}, not {settings[key]!r}")
    if not isinstance(settings["max_epochs"], int) or settings["max_epochs"] < 0:
        raise UserError(
            f"trainer.max_epochs must be a count, since the schedule follows it, not {settings['max_epochs']}"
        )
    if settings.get("limit_val_batches") == 0:
        raise UserError("trainer.limit_val_batches=0 leaves nothing to choose the best checkpoint on")
    # The devices may be on another machine.
    _build(settings | {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "precision": 32}, [])


def make_trainer(settings: dict[str, Any], folder: Path, checkpoints: Callback) -> Trainer:
    on_gpu = torch.cuda.is_available() if settings["accelerator"] == "auto" else settings["accelerator"] != "cpu"
    chosen = {"accelerator": "cuda" if on_gpu else "cpu", "default_root_dir": folder}
    if settings["precision"] == "auto":
        mixed = on_gpu and torch.cuda.is_available() and choose_dtype(torch.device("cuda")) == torch.bfloat16
        chosen["precision"] = "bf16-mixed" if mixed else "32-true"
    return _build(settings | chosen, [checkpoints])


def _build(settings: dict[str, Any], callbacks: list[Callback]) -> Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    warnings.filterwarnings("ignore", "Grad strides do not match")  # a 1x1 kernel is channels-last either way
    plugins: list[Any] = [AtomicCheckpointIO()]
    if os.environ.get("SLURM_NTASKS") == "1":  # one SLURM task that starts its own processes, as on a workstation
        plugins.append(LightningEnvironment())
    defaults: dict[str, Any] = {
        "enable_progress_bar": sys.stdout.isatty(),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 10,
    }
    if isinstance(settings.get("val_check_interval"), int):  # steps then count across epochs, so it may exceed one
        defaults["check_val_every_n_epoch"] = None
    try:
        return Trainer(**defaults | settings | FIXED, callbacks=callbacks, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"trainer: {first_line(error)}") from error
