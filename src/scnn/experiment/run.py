"""A run is a job with its identity: all that changes its training, and the folders named after that."""

import re
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from scnn.experiment.parts import Parts
from scnn.experiment.schema import flatten
from scnn.files import content_digest, digest
from scnn.model.checkpoint import Checkpoint
from scnn.provenance import own_code, users_code

TRAINING_CODE = ("canonical/*.py", "network/**/*.py", "tasks/**/*.py", "schemes/**/*.py", "model/*.py", "data/**/*.py")
TRAINING_CODE += ("training/*.py", "experiment/parts.py", "experiment/train*.py", "targets.py", "linking.py")  # type: ignore[assignment]
# Some of these act only through other keys.
WITHOUT_EFFECT = re.compile(
    r"(outputs|workers|wandb|sweep|logger|force|engine|precision|scoring|seed|data\.(root|split)|(data|size|recipe)\.name"
    r"|recipe\.(tuning_epochs|epochs|steps|gpu_steps|pretrained)|backbone\.imagenet|size\.(stride|pixels)"
    r"|trainer\.(accelerator|enable_progress_bar|enable_model_summary|log_every_n_steps))(\..*)?"
)
SNIPPETS_ONLY = re.compile(r"scnn\.(N|rule|norm|ica|basis)|loss\.fit|recipe\.batch_snippets")
AFTER_THE_STAGE = re.compile(r"scnn\..*|scheme\..*|loss\.fit|recipe\.batch_snippets|detect_every")


class Run(Parts):
    @cached_property
    def choices(self) -> dict[str, Any]:
        """All but the seed that changes the training. Files count by what they hold, not by where they lie."""
        sections = asdict(self.config) | {"trainer": self.trainer}
        sections["size"] |= {"height": self.size[0], "width": self.size[1]}
        values = flatten(sections) | {"recipe.per_frame_share": self.per_frame_share, "input": self.input}
        choices = {
            key: value
            for key, value in values.items()
            if not (WITHOUT_EFFECT.fullmatch(key) or (self.scheme.is_per_frame and SNIPPETS_ONLY.fullmatch(key)))
        }
        if self.scheme.is_per_frame and self.scheme.span > 1:  # the frames of its mean
            choices["scnn.N"] = self.config.scnn.N
        for name in vars(self.config.scnn).keys() - self.spec.scheme.keys():  # the scheme does not take them
            choices.pop(f"scnn.{name}", None)
        if self.scheme.is_per_frame and self.config.recipe.crop:  # its last steps take as many frames as an SCNN's
            choices["recipe.batch_snippets"] = self.config.recipe.batch_snippets
        del choices["recipe.lr" if self.config.init else "recipe.tuning_lr"]
        for part in sections.keys() - {"logger"}:
            if code := users_code(sections[part], part):
                choices[f"{part}.source"] = code
        return choices | {
            "backbone": self.job.names["backbone"],
            "backbone.weights": self.weights and content_digest(self.weights),
            "init": self.start and self.start.run.get("method", content_digest(self.start.path)),
            "data.fingerprint": self.dataset.fingerprint,
            "scnn_source": own_code(*TRAINING_CODE),
        }

    @property
    def method(self) -> str:
        scheme, name = self.scheme.describe(), self.job.names["scheme"]
        statistical = "per-frame" if scheme["m"] is None else "m{m}-N{N}-{rule}".format(**scheme)
        words = statistical if name == "snippet" else name if scheme["m"] is None else f"{name}-{statistical}"
        return f"{self.job.names['backbone']}-{words}-seed{self.config.seed}"

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.config.sweep.variant, self.method)))

    @cached_property
    def folder(self) -> Path:
        identity = digest([self.choices, self.config.seed, self.start and content_digest(self.start.path)])
        name = re.sub(r"[^\w.-]", "_", f"{self.job.names['data']}-{self.method}")
        return self.config.cache.parent / "runs" / f"{name}-{identity[:10]}"

    @cached_property
    def stage(self) -> Path | None:
        """The folder of the per-frame stage, which all runs share that differ only in what follows it."""
        if not (self.per_frame_share and self.trainer["max_epochs"]):
            return None
        shared = {key: value for key, value in self.choices.items() if not AFTER_THE_STAGE.fullmatch(key)}
        return self.config.cache.parent / "stages" / digest([shared, self.spec.stage.scheme, self.config.seed])

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    def read_best(self) -> Checkpoint:
        """Open the best checkpoint. The config names its parts, so a file in the run's folder needs no trust."""
        return replace(Checkpoint.read(self.best), spec=self.spec)

    @property
    def last(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def trained(self) -> Path:
        """Written when the training has ended, with what it spent."""
        return self.folder / "training.json"
