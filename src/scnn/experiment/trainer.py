"""Lightning's Trainer from the `trainer.*`, `callbacks.*` and `logger.*` keys."""

import inspect
import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.strategies import StrategyRegistry
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from scnn.errors import UserError, first_line, require_choice
from scnn.experiment.ranks import cluster_plugins
from scnn.targets import argument, build, resolve_target
from scnn.training.checkpointing import AtomicCheckpointIO

# A run needs these as it sets them.
FIXED: dict[str, Any] = {"logger": False, "enable_checkpointing": True, "sync_batchnorm": False}
RESERVED = (*FIXED, "callbacks", "default_root_dir", "barebones", "overfit_batches", "use_distributed_sampler")
HARMLESS_WARNINGS = (
    "Grad strides do not match",  # a 1x1 kernel is channels-last either way
    "LeafSpec",  # this is between Lightning and torch
    "your dataloader is not resumable",  # the sampler draws each step from its number
    "sync_dist=True",  # the scores are gathered before they are logged
    "'(val|test)_dataloader' does not have many workers",  # these hand out only the numbers of segments
    "have no logger configured",  # a validation before the training is not logged
)


def check_settings(settings: dict[str, Any], callbacks: dict[str, Any], loggers: dict[str, Any]) -> None:
    """Refuse the `trainer.*`, `callbacks.*` and `logger.*` keys that a job would fail on."""
    for key in settings:
        if key in ("callbacks", "logger"):
            raise UserError(f"trainer.{key} is set by scnn itself; add yours as {key}.NAME={{_target_:CLASS}}")
        if key in RESERVED:
            raise UserError(f"trainer.{key} is set by scnn itself")
        if key not in inspect.signature(Trainer).parameters:
            raise UserError(f"unknown key trainer.{key}; it is not an argument of Lightning's Trainer")
    require_choice("trainer.accelerator", settings["accelerator"], ("auto", "cpu", "gpu", "cuda"))
    if isinstance(argument(settings.get("strategy"), "trainer.strategy"), str):
        require_choice("trainer.strategy", settings["strategy"], ("auto", *StrategyRegistry.available_strategies()))
    epochs = settings["max_epochs"]
    if epochs is not None and not (isinstance(epochs, int) and epochs >= 0):
        raise UserError(f"trainer.max_epochs must be a count, since the schedule follows it, not {epochs}")
    if settings.get("limit_val_batches") == 0:
        raise UserError("trainer.limit_val_batches=0 leaves nothing to choose the best checkpoint on")
    for name, description in loggers.items():
        if description is not None:
            _check_logger(description, f"logger.{name}")
    stand_in = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}  # the devices may be elsewhere
    if settings["precision"] == "auto":
        stand_in["precision"] = "32-true"
    make_trainer(settings | stand_in, callbacks, Path(), [], in_cluster=False)


def _check_logger(description: Any, part: str) -> None:
    """It is not built, since that may start a run on a server."""
    target = resolve_target(description, part)
    try:
        inspect.signature(target).bind(**{key: None for key in description if not key.startswith("_")})
    except TypeError as error:
        raise UserError(f"{part}: {error}") from error


def _build_all(descriptions: dict[str, Any], part: str, kind: type) -> list[Any]:
    given = {name: description for name, description in descriptions.items() if description is not None}
    return [build(description, f"{part}.{name}", kind=kind) for name, description in given.items()]


class _WandbCurves(WandbLogger):
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run's config has them already, under the keys that a sweep sets."""


def build_loggers(descriptions: dict[str, Any], wandb_run: Any = None) -> list[Logger]:
    """Build the user's loggers, and one for the W&B run if there is one."""
    loggers = _build_all(descriptions, "logger", Logger)
    if wandb_run is None:
        return loggers
    # Lightning does this only for a run that it starts itself.
    wandb_run.define_metric("trainer/global_step")
    wandb_run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    return [_WandbCurves(experiment=wandb_run), *loggers]


def make_trainer(
    settings: dict[str, Any],
    callbacks: dict[str, Any],
    folder: Path,
    saving: Sequence[Callback],
    in_cluster: bool = True,
) -> Trainer:
    """Build a Trainer from resolved settings, with the user's callbacks and then those that save checkpoints."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", f".*{message}")
    given, users_callbacks = argument(settings, "trainer"), _build_all(callbacks, "callbacks", Callback)
    defaults: dict[str, Any] = {
        "default_root_dir": folder,
        "enable_progress_bar": sys.stdout.isatty() or any(isinstance(item, ProgressBar) for item in users_callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 10,
    }
    if isinstance(settings.get("val_check_interval"), int):  # steps then count across epochs, so it may exceed one
        defaults["check_val_every_n_epoch"] = None
    plugins = given.pop("plugins", None) or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += cluster_plugins(in_cluster)
    try:
        return Trainer(**defaults | given | FIXED, callbacks=[*users_callbacks, *saving], plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise UserError(f"trainer: {first_line(error)}") from error
