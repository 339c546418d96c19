"""From the config that was asked for to the one that runs, in which nothing says `auto`.

The resolved config is what a run saves as config.yaml, logs to W&B, and is identified by.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scnn.engine.engine import settled
from scnn.engine.hardware import has_bfloat16
from scnn.errors import UserError, require_range
from scnn.experiment.config.facts import Facts, Machine
from scnn.experiment.config.schema import MOST_PIXELS, RunConfig, Size
from scnn.model.spec import DetectorSpec
from scnn.schemes import Scheme
from scnn.targets import Description, build, offered, parameters_of, resolve_target

if TYPE_CHECKING:
    from scnn.data.dataset import Dataset

MOST_EPOCHS = 60
VALIDATIONS = 2  # in a training whose length is given in steps
MOST_WORKERS = {"cpu": 1, "cuda": 8}  # on a CPU, one fills the gaps in a step, and more would take its cores


def without(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return a copy that lacks these keys."""
    return {key: value for key, value in values.items() if key not in keys}


def input_size(size: Size, frame_sizes: list[tuple[int, int]]) -> tuple[int, int]:
    """Return the input's height and width. A side that is left open follows the median of these widths and heights."""
    frame_width, frame_height = sorted(frame_sizes, key=lambda sides: sides[0] / sides[1])[len(frame_sizes) // 2]
    if size.height:
        zoom = size.height / frame_height
    elif size.width:
        zoom = size.width / frame_width
    else:
        zoom = min(1, math.sqrt(size.pixels / (frame_width * frame_height)))
    height, width = (max(32, 16 * round(zoom * side / 16)) for side in (frame_height, frame_width))
    return size.height or height, size.width or width


def resolve_model(config: RunConfig, facts: Facts) -> RunConfig:
    """Settle the keys that describe the detector. The data is opened only if one of them depends on it."""
    from_labels = _settings_from_labels(config, facts)
    task = offered(config.task, "task", **config.loss, **from_labels)
    shared_with_head = {key: task.get(key, value) for key, value in from_labels.items()}
    scheme_takes = parameters_of(config.scheme, "scheme")
    return replace(
        config,
        backbone=config.backbone | {"weights": facts.weights_name} | _pixel_statistics(config, facts),
        size=_size(config.size, facts),
        input=_input(config, facts),
        task=without(task, *(config.loss.keys() - config.task.keys())),
        head=offered(config.head, "head", hidden=config.size.hidden, **shared_with_head),
        scnn={key: config.scheme.get(key, value) for key, value in config.scnn.items() if key in scheme_takes},
    )


def detector_spec(config: RunConfig) -> DetectorSpec:
    """Describe the detector of a config whose model is resolved."""
    assert config.size.height and config.size.width
    return DetectorSpec(
        backbone=without(config.backbone, "weights", "imagenet", "mean", "std"),
        height=config.size.height,
        width=config.size.width,
        head=without(config.head, "stride"),
        task=offered(config.task, "task", **config.loss),
        scheme=offered(config.scheme, "scheme", **config.scnn, input=config.input),
        stride=config.head.get("stride"),
        pixel_mean=tuple(config.backbone["mean"]),
        pixel_std=tuple(config.backbone["std"]),
    )


def resolve_training(config: RunConfig, dataset: "Dataset", machine: Machine) -> RunConfig:
    """Settle the remaining keys of a config whose model is resolved."""
    from scnn.data.crops import side_for

    spec, recipe = detector_spec(config), config.recipe
    is_warm_start = config.init is not None  # which has had its pretraining
    pretrains = build(spec.scheme, "scheme", kind=Scheme).sampling.pretrains and not is_warm_start
    takes_crops = getattr(resolve_target(spec.head, "head"), "takes_crops", False)
    trainer = _trainer(config, dataset, machine)
    recipe = replace(
        recipe,
        lr=recipe.tuning_lr if is_warm_start else recipe.lr,
        epochs=trainer["max_epochs"],
        per_frame_share=recipe.per_frame_share if pretrains else 0.0,
        crop=side_for(recipe.crop, dataset.boxes("train"), spec.height, spec.width) if takes_crops else None,
    )
    is_exact = config.precision == "auto" and str(config.trainer["precision"]).startswith(("32", "64"))
    engine, precision = settled(config.engine, "float32" if is_exact else config.precision, machine.device)
    workers = min(MOST_WORKERS[machine.device.type], machine.cores // machine.processes_per_node - 1)
    return replace(
        config,
        data=config.data | {"split": dataset.method},
        recipe=recipe,
        trainer=trainer,
        engine=engine,
        precision=precision,
        workers=max(0, workers) if config.workers == "auto" else config.workers,
    )


def _trainer(config: RunConfig, dataset: "Dataset", machine: Machine) -> dict[str, Any]:
    recipe = config.recipe
    settings: dict[str, Any] = config.trainer | {"accelerator": machine.device.type}
    if settings["precision"] == "auto":
        settings["precision"] = "bf16-mixed" if has_bfloat16(machine.device) else "32-true"
    if str(settings["devices"]) in ("auto", "-1"):
        settings["devices"] = machine.processes_per_node
    if settings.get("max_epochs") is None:
        settings["max_epochs"] = recipe.epochs if config.init is None else recipe.tuning_epochs
    if settings["max_epochs"] is not None:
        return settings
    steps = recipe.gpu_steps if machine.device.type == "cuda" else recipe.steps
    steps_per_epoch = dataset.steps_per_epoch(recipe.batch_frames * machine.processes_per_node * settings["num_nodes"])
    settings["max_epochs"] = epochs = min(MOST_EPOCHS, max(1, round(steps / steps_per_epoch)))
    settings.setdefault("check_val_every_n_epoch", math.ceil(epochs / VALIDATIONS))
    if steps_per_epoch > steps:
        settings.setdefault("max_steps", steps)
    return settings


def _size(size: Size, facts: Facts) -> Size:
    """A side that is left open follows the starting checkpoint, or else the footage's shape."""
    if size.height and size.width:
        return size
    if facts.init_checkpoint is not None and not (size.height or size.width):
        return replace(size, height=facts.init_checkpoint.spec.height, width=facts.init_checkpoint.spec.width)
    height, width = input_size(size, [clip.size for clip in facts.data.clips])
    require_range("size.height x size.width", height * width, 64, MOST_PIXELS)
    return replace(size, height=height, width=width)


def _input(config: RunConfig, facts: Facts) -> str:
    """`auto` follows the starting checkpoint, or else the camera."""
    if config.input != "auto":
        return config.input
    if "input" not in parameters_of(config.scheme, "scheme"):
        return "rgb"
    if facts.init_checkpoint is not None:
        return facts.init_checkpoint.spec.scheme.get("input", "rgb")
    return "change" if config.data.get("root") and facts.data.has_fixed_camera else "rgb"


def _pixel_statistics(config: RunConfig, facts: Facts) -> dict[str, list[float]]:
    """Weights bring the input normalisation that they were trained with."""
    statistics = {}
    for key in ("mean", "std"):
        values = config.backbone.get(key)
        if values is None and facts.init_checkpoint is None and facts.pretrained is not None:
            values = getattr(facts.pretrained, key)
        elif values is None:
            values = getattr(facts.init_checkpoint.spec if facts.init_checkpoint else DetectorSpec, f"pixel_{key}")
        elif not isinstance(values, list) or not all(isinstance(value, int | float) for value in values):
            raise UserError(f"backbone.{key} takes three numbers, such as [0.5,0.5,0.5]")
        statistics[key] = list(map(float, values))
    return statistics


def _settings_from_labels(config: RunConfig, facts: Facts) -> Description:
    """Ask the task what the labels say of its arguments. A starting checkpoint keeps those that it has."""
    settings_for = getattr(resolve_target(config.task, "task"), "settings_for", None)
    if settings_for is None:
        return {}
    settings = settings_for(facts.data.annotations)
    stored = facts.init_checkpoint.spec.task if facts.init_checkpoint else {}
    return {key: stored.get(key, value) for key, value in settings.items()}
