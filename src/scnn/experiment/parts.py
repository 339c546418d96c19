"""From a job's config to its objects. Each gets its own arguments, and none sees the config."""

import json
import math
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scnn.engine.hardware import gpu_count, usable_cores
from scnn.errors import UserError, require_range
from scnn.experiment.schema import MOST_PIXELS, Job, Size
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec
from scnn.network.weights import Pretrained, load_exactly, locate
from scnn.schemes import Scheme
from scnn.targets import Description, build, offered, resolve
from scnn.tasks.base import Task

if TYPE_CHECKING:  # these take seconds to import
    from scnn.data.dataset import Dataset
    from scnn.data.module import VideoData
    from scnn.training.module import DetectorModule

MOST_EPOCHS, VALIDATIONS = 60, 2
located = cache(locate)


@cache
def open_dataset(description: str, folder: Path, kinds: tuple[str, ...]) -> "Dataset":
    from scnn.data.dataset import Dataset

    dataset = Dataset(json.loads(description), folder, kinds)
    dataset.require("train", "val", "test")
    return dataset


def input_size(size: Size, frames: list[tuple[int, int]]) -> tuple[int, int]:
    """A side that is left open follows the median shape of these widths and heights."""
    height, width = size.height, size.width
    across, down = sorted(frames, key=lambda size: size[0] / size[1])[len(frames) // 2]
    zoom = height / down if height else width / across if width else min(1, (size.pixels / (across * down)) ** 0.5)
    return height or max(32, 16 * round(zoom * down / 16)), width or max(32, 16 * round(zoom * across / 16))


def _without(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


class Parts:
    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config

    @cached_property
    def pretrained(self) -> Pretrained | None:
        weights = self.config.backbone.get("weights")
        if weights == "auto":  # ImageNet's fit only the whole width
            fits = self.config.recipe.pretrained and self.config.size.channels == 1 and self.config.init is None
            weights = self.config.backbone.get("imagenet") if fits else None
        return None if weights is None else located(str(weights), self.config.cache / "hub")

    @property
    def weights(self) -> Path | None:
        return self.pretrained.path if self.pretrained else None

    @cached_property
    def start(self) -> Checkpoint | None:
        init = self.config.init
        return None if init is None or self.job.needs else Checkpoint.read(Path(init).expanduser())

    @cached_property
    def size(self) -> tuple[int, int]:
        """A side that is left open follows the starting checkpoint, or else the footage's shape."""
        height, width = self.config.size.height, self.config.size.width
        if height and width:
            return height, width
        if self.start is not None and not (height or width):
            return self.start.spec.height, self.start.spec.width
        height, width = input_size(self.config.size, [clip.size for clip in self.dataset.clips])
        require_range("size.height x size.width", height * width, 64, MOST_PIXELS)
        return height, width

    @property
    def steps_in_an_epoch(self) -> int:
        devices = self.config.trainer["devices"]
        processes = (devices if isinstance(devices, int) else 1) * self.config.trainer["num_nodes"]
        frames = sum(stop - start for _, start, stop in self.dataset.split["train"])
        return math.ceil(frames / (self.config.recipe.batch_frames * max(1, processes)))

    @cached_property
    def trainer(self) -> dict[str, Any]:
        """Without a count of epochs, the recipe's steps for this kind of device give one."""
        settings, recipe = self.config.trainer, self.config.recipe
        if settings["max_epochs"] is not None:
            return settings
        steps = recipe.gpu_steps if settings["accelerator"] != "cpu" and gpu_count() else recipe.steps
        epochs = min(MOST_EPOCHS, max(1, round(steps / self.steps_in_an_epoch)))
        chosen = {"max_steps": steps} if self.steps_in_an_epoch > steps else {}
        return chosen | {"check_val_every_n_epoch": math.ceil(epochs / VALIDATIONS)} | settings | {"max_epochs": epochs}

    @cached_property
    def crop(self) -> int | None:
        from scnn.data.crops import side_for

        least = self.config.recipe.crop if getattr(resolve(self.spec.head, "head"), "takes_crops", False) else None
        return side_for(least, self.dataset.visible_targets("train"), *self.size)

    @cached_property
    def input(self) -> str:
        """`auto` follows the starting checkpoint, or else the camera."""
        if self.config.input != "auto":
            return self.config.input
        if self.start is not None:
            return self.start.spec.scheme.get("input", "rgb")
        return "change" if self.config.data.get("root") and self.dataset.has_fixed_camera else "rgb"

    @cached_property
    def spec(self) -> DetectorSpec:
        """`scnn.*` and `input` go to the scheme, `size.hidden` to the head and `loss.*` to the task."""
        config = self.config
        of_task = {key: self.task[key] for key in self._from_labels if key in self.task}
        return DetectorSpec(
            backbone=_without(config.backbone, "weights", "imagenet", "mean", "std"),
            height=self.size[0],
            width=self.size[1],
            head=offered(_without(config.head, "stride"), "head", hidden=config.size.hidden, **of_task),
            task=self.task,
            scheme=offered(config.scheme, "scheme", **asdict(config.scnn), input=self.input),
            stride=config.head.get("stride"),
            **self._pixel_statistics(),
        )

    def _pixel_statistics(self) -> dict[str, Any]:
        """Weights bring the input normalisation that they were trained with."""
        found = {}
        for key in ("mean", "std"):
            given = self.config.backbone.get(key)
            if given is None:
                given = getattr(self.start.spec, f"pixel_{key}") if self.start else getattr(self.pretrained, key, None)
            elif not isinstance(given, list) or not all(isinstance(value, int | float) for value in given):
                raise UserError(f"backbone.{key} takes three numbers, such as [0.5,0.5,0.5]")
            if given is not None:
                found[f"pixel_{key}"] = tuple(map(float, given))
        return found

    @cached_property
    def scheme(self) -> Scheme:
        return build(self.spec.scheme, "scheme", kind=Scheme)

    @property
    def per_frame_share(self) -> float:
        """A warm start has had its per-frame training."""
        return self.config.recipe.per_frame_share if self.config.init is None and self.scheme.starts_per_frame else 0.0

    @property
    def loss(self) -> dict[str, Any]:
        return _without(self.config.loss, *self.spec.task)

    @property
    def optimising(self) -> dict[str, Any]:
        recipe = self.config.recipe
        settings = {
            key: getattr(recipe, key) for key in ("optimiser", "schedule", "momentum", "weight_decay", "warmup")
        }
        return settings | {"lr": recipe.lr if self.config.init is None else recipe.tuning_lr}

    @cached_property
    def _opened(self) -> "Dataset":
        description = self.config.data | {"name": self.job.names["data"]}
        kinds = getattr(resolve(self.config.task, "task"), "labels", ("box", "point"))
        return open_dataset(json.dumps(description), self.config.cache.absolute(), tuple(kinds))

    @cached_property
    def _from_labels(self) -> dict[str, Any]:
        """The task's settings that follow from the labels. A starting checkpoint keeps its own."""
        settings_for = getattr(resolve(self.config.task, "task"), "settings_for", None)
        if getattr(settings_for, "__func__", None) in (None, Task.settings_for.__func__):  # type: ignore[attr-defined]
            return {}  # the data may be slow to open, and is not needed yet
        found = settings_for(self._opened.annotations)  # type: ignore[misc]
        return found if self.start is None else {key: self.start.spec.task.get(key, found[key]) for key in found}

    @property
    def task(self) -> Description:
        return offered(self.config.task, "task", **self.config.loss, **self._from_labels)

    @cached_property
    def dataset(self) -> "Dataset":
        dataset = self._opened.seen_by(build(self.task, "task", kind=Task))
        if self.start is not None:
            from scnn.data.inheritance import inherited

            dataset = dataset.after(inherited(self.start.run, dataset.description, dataset.cache))
            dataset.require("train", "val", "test")
        return dataset

    def detector(self) -> Detector:
        detector = Detector(self.spec, self.weights)
        if self.start is not None:
            try:
                load_exactly(detector, self.start.weights, self.start.path)
            except UserError as error:
                raise UserError(
                    f"{error}. It was trained with {self.start.run.get('architecture', 'other parts')}"
                ) from error
        return detector

    def module(self, spec: DetectorSpec) -> "DetectorModule":
        from scnn.training.module import DetectorModule

        module = DetectorModule(spec, self.loss, self.weights, **self.optimising)
        if self.start is not None:
            module.start_from(self.start)
        return module

    def data(self, spec: DetectorSpec, every: int, on_gpu: bool, per_frame_share: float) -> "VideoData":
        from scnn.data.module import VideoData

        config = self.config
        return VideoData(
            self.dataset,
            spec,
            every,
            config.recipe.batch_frames,
            config.recipe.batch_snippets,
            per_frame_share,
            augment=build(config.augment, "augment"),
            seed=config.seed,
            # On a CPU, workers would only take cores from the network.
            workers=min(2, usable_cores() - 1) * on_gpu if config.workers == "auto" else config.workers,
            crop=self.crop,
            crop_snippets=config.recipe.crop_snippets,
            noise=config.recipe.noise,
        )
