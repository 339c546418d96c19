"""Which values of a resolved config make one training differ from another."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from scnn.experiment.config.schema import RunConfig, flatten
from scnn.provenance import package_code, users_code

TRAINING_CODE = (
    *("canonical/*.py", "network/**/*.py", "tasks/**/*.py", "schemes/**/*.py", "model/*.py", "video/frames.py"),
    *("video/decoding.py", "data/**/*.py", "training/*.py", "targets.py", "linking.py", "evaluation/choosing.py"),
    *("experiment/config/resolve.py", "experiment/run.py", "experiment/fitting.py", "experiment/trainer.py"),
)
MEASURING_CODE = ("engine/**/*.py", "engine/kernels/*.h", "evaluation/*.py", "experiment/measurement.py")
PARTS = ("backbone", "head", "task", "scheme", "loss", "data", "augment", "callbacks", "trainer", "recipe")
SECTIONS = (*PARTS, "scnn", "size", "input", "detect_every")
# These act only through the keys that were resolved from them, or on nothing but the display.
WITHOUT_EFFECT = {
    *(
        "backbone.imagenet",
        "data.name",
        "data.root",
        "data.split",
        "data.compress",
        "size.name",
        "size.stride",
        "size.pixels",
    ),
    *("recipe.name", "recipe.epochs", "recipe.tuning_epochs", "recipe.steps", "recipe.gpu_steps"),
    *("recipe.pretrained", "recipe.tuning_lr", "trainer.accelerator", "trainer.log_every_n_steps"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary"),
}
COUNT_OR_SHARE = ("trainer.limit_", "trainer.val_check_interval")  # to Lightning, 1 is one batch and 1.0 is all


def _plain(value: Any) -> Any:
    """Write 1.0 as 1, so that the two have one digest."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def training_choices(config: RunConfig, unused: Collection[str]) -> dict[str, Any]:
    """Return the flat keys that change a training, but for the seed and the `unused`, with digests of its code."""
    sections = {name: value for name, value in asdict(config).items() if name in SECTIONS}
    values = {
        key: value if key.startswith(COUNT_OR_SHARE) else _plain(value) for key, value in flatten(sections).items()
    }
    choices = {key: value for key, value in values.items() if key not in WITHOUT_EFFECT and key not in unused}
    for part in PARTS:
        if code := users_code(sections[part], part):
            choices[f"{part}.source"] = code
    return choices | {"scnn_source": package_code(*TRAINING_CODE)}
