"""What a config's `auto` values depend on: its data, its starting weights and the machine."""

import json
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from scnn.engine.hardware import gpu_count, usable_cores
from scnn.experiment.config.schema import Job
from scnn.model.checkpoint import Checkpoint
from scnn.network.weights import Pretrained, locate
from scnn.targets import DEMO, Description

if TYPE_CHECKING:  # it takes a second to import, which a mistyped key should not wait for
    from scnn.data.dataset import Dataset


def trains_on_gpu(accelerator: str) -> bool:
    """Tell what `trainer.accelerator` comes to on this machine."""
    return accelerator != "cpu" and (gpu_count() > 0 or accelerator != "auto")


class Machine(NamedTuple):
    """Where a run trains."""

    device: torch.device
    processes_per_node: int
    cores: int

    @classmethod
    def for_trainer(cls, settings: dict[str, Any]) -> "Machine":
        """Look at this machine in the light of the `trainer.*` keys."""
        on_gpu, devices = trains_on_gpu(settings["accelerator"]), settings["devices"]
        if isinstance(devices, list):
            devices = len(devices)
        elif str(devices) in ("auto", "-1"):
            devices = gpu_count() if on_gpu else 1
        elif not isinstance(devices, int):  # Lightning also takes "2" and "0,1"
            devices = int(devices) if str(devices).isdigit() else len(str(devices).strip(",").split(","))
        return cls(torch.device("cuda" if on_gpu else "cpu"), max(1, devices), usable_cores())


@cache
def _open_dataset(description: str, folder: Path) -> "Dataset":
    from scnn.data.dataset import Dataset

    return Dataset(json.loads(description), folder)


_locate = cache(locate)


def clear_file_caches() -> None:
    """Forget the datasets and weights that were opened. Until then, a sweep's jobs share them."""
    _open_dataset.cache_clear()
    _locate.cache_clear()


class Facts:
    """The files that a job names. Each is opened when it is first needed."""

    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config

    @cached_property
    def init_checkpoint(self) -> Checkpoint | None:
        """The checkpoint that `init=` names. It is None for `init=@VARIANT`, which the sweep has yet to train."""
        init = self.config.init
        return None if init is None or self.job.parent_variant else Checkpoint.read(Path(init).expanduser())

    @property
    def weights_name(self) -> str | None:
        """The backbone's starting weights. `auto` stands for ImageNet's, which need a width factor of 1."""
        config, weights = self.config, self.config.backbone.get("weights")
        if weights != "auto":
            return weights
        fits = config.recipe.pretrained and config.size.channels == 1 and config.init is None
        return config.backbone.get("imagenet") if fits else None

    @property
    def pretrained(self) -> Pretrained | None:
        """The file of those weights, downloaded if need be."""
        return None if self.weights_name is None else _locate(str(self.weights_name), self.config.cache / "hub")

    @property
    def data(self) -> "Dataset":
        """The clips and their split, before any task reads them."""
        return _open_dataset(json.dumps(self.job.data), self.config.cache.absolute())

    def data_for(self, task: Description) -> "Dataset":
        """Return the data with a task's targets, less the frames that the starting weights must not be scored on."""
        from scnn.data.inheritance import frames_seen_by

        dataset = self.data.for_task(task)
        if self.init_checkpoint is not None:
            dataset = dataset.without_leaks_from(
                frames_seen_by(self.init_checkpoint.run, dataset.description, dataset.cache)
            )
        dataset.require("train", "val", "test")
        return dataset


def task_override(job: Job, label_kind: str | None = None) -> list[str]:
    """Return the override that `task=auto` stands for. It selects a Hydra group, as a task has defaults too."""
    if job.names["task"] != "auto":
        return []
    if label_kind is None:
        label_kind = "box" if job.config.data["_target_"] == DEMO else Facts(job).data.index.kind
    if label_kind == "class":  # no built-in task takes classes, and the box task's error says what to do
        return ["task=box"]
    return [f"task={label_kind}"]
