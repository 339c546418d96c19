"""Lightning's Trainer from the `trainer.*`, `callbacks.*` and `logger.*` keys."""

import inspect
import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.strategies import StrategyRegistry
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from scnn.engine.hardware import gpu_count, has_bfloat16
from scnn.errors import UserError, first_line, require_choice
from scnn.experiment.ranks import cluster_plugins
from scnn.targets import argument, build, resolve
from scnn.training.checkpointing import AtomicCheckpointIO

# A run needs these as it sets them.
FIXED: dict[str, Any] = {"logger": False, "enable_checkpointing": True, "sync_batchnorm": False}
RESERVED = (*FIXED, "callbacks", "default_root_dir", "barebones", "overfit_batches", "use_distributed_sampler")


def check_settings(settings: dict[str, Any], callbacks: dict[str, Any], loggers: dict[str, Any]) -> None:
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
    if not isinstance(settings["max_epochs"], int) or settings["max_epochs"] < 0:
        raise UserError(
            f"trainer.max_epochs must be a count, since the schedule follows it, not {settings['max_epochs']}"
        )
    if settings.get("limit_val_batches") == 0:
        raise UserError("trainer.limit_val_batches=0 leaves nothing to choose the best checkpoint on")
    for name, description in loggers.items():  # not built, since building one may start a run on a server
        try:
            own = {key: value for key, value in (description or {}).items() if not key.startswith("_")}
            if description is not None:
                inspect.signature(resolve(description, f"logger.{name}")).bind(**own)
        except (TypeError, AttributeError) as error:
            raise UserError(f"logger.{name}: {error}") from error
    # The devices may be on another machine.
    alone = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
    make_trainer(settings | alone, callbacks, Path(), [], in_cluster=False)


def build_all(descriptions: dict[str, Any], part: str, kind: type) -> list[Any]:
    return [build(own, f"{part}.{name}", kind=kind) for name, own in descriptions.items() if own is not None]


class _WandbCurves(WandbLogger):
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run's config has them already, under the keys that a sweep sets."""


def build_loggers(descriptions: dict[str, Any], wandb_run: Any = None) -> list[Logger]:
    if wandb_run is not None:  # Lightning does this only for a run that it starts itself
        wandb_run.define_metric("trainer/global_step")
        wandb_run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    return [
        *([] if wandb_run is None else [_WandbCurves(experiment=wandb_run)]),
        *build_all(descriptions, "logger", Logger),
    ]


def make_trainer(
    settings: dict[str, Any], callbacks: dict[str, Any], folder: Path, own: Sequence[Callback], in_cluster: bool = True
) -> Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    warnings.filterwarnings("ignore", "Grad strides do not match")  # a 1x1 kernel is channels-last either way
    on_gpu = settings["accelerator"] != "cpu" and (gpu_count() > 0 or settings["accelerator"] != "auto")
    chosen: dict[str, Any] = {"accelerator": "cuda" if on_gpu else "cpu", "default_root_dir": folder}
    if settings["precision"] == "auto":
        mixed = (not on_gpu or torch.cuda.is_available()) and has_bfloat16(torch.device(chosen["accelerator"]))
        chosen["precision"] = "bf16-mixed" if mixed else "32-true"
    defaults: dict[str, Any] = {
        "enable_progress_bar": sys.stdout.isatty(),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 10,
    }
    if isinstance(settings.get("val_check_interval"), int):  # steps then count across epochs, so it may exceed one
        defaults["check_val_every_n_epoch"] = None
    given, added = argument(settings, "trainer"), build_all(callbacks, "callbacks", Callback)
    defaults["enable_progress_bar"] |= any(isinstance(callback, ProgressBar) for callback in added)
    plugins = given.pop("plugins", None) or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    for kind, usual in ((CheckpointIO, [AtomicCheckpointIO()]), (ClusterEnvironment, cluster_plugins(in_cluster))):
        plugins += [] if any(isinstance(plugin, kind) for plugin in plugins) else usual
    try:
        return Trainer(**defaults | given | chosen | FIXED, callbacks=[*added, *own], plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise UserError(f"trainer: {first_line(error)}") from error
