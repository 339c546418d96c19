"""A run: a job's resolved config, its identity and folders, and the objects that it trains."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scnn.errors import UserError
from scnn.experiment.config.facts import Facts, Machine
from scnn.experiment.config.identity import training_choices
from scnn.experiment.config.resolve import detector_spec, resolve_model, resolve_training, without
from scnn.experiment.config.schema import Job, RunConfig
from scnn.files import content_digest, digest
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector
from scnn.model.spec import DetectorSpec
from scnn.network.weights import load_exactly
from scnn.schemes import Scheme
from scnn.targets import build

if TYPE_CHECKING:  # these take seconds to import
    from scnn.data.dataset import Dataset
    from scnn.data.module import VideoData
    from scnn.training.module import DetectorModule


@dataclass
class Run:
    """One training with its measurements. `prepare_run` makes it."""

    config: RunConfig  # resolved
    names: dict[str, str]  # of each group's choice
    facts: Facts
    spec: DetectorSpec
    dataset: "Dataset"
    choices: dict[str, Any]  # all but the seed that changes the training; files count by what they hold
    name: str
    folder: Path
    pretraining_folder: Path | None  # shared by all runs that differ only in what follows their pretraining

    @property
    def best(self) -> Path:
        """The checkpoint with the best validation score."""
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        """The checkpoint that a training resumes from."""
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def training_record(self) -> Path:
        """The file that is written when the training has ended, with what it spent."""
        return self.folder / "training.json"

    def read_best(self) -> Checkpoint:
        """Open the best checkpoint. The config names its parts, so a file in the run's folder needs no trust."""
        stored = Checkpoint.read(self.best)
        return replace(stored, spec=self.spec.changed(**stored.run.get("chosen", {})))

    def module(self, spec: DetectorSpec) -> "DetectorModule":
        """Build the LightningModule for the run's detector, or for that of its pretraining."""
        from scnn.training.module import DetectorModule

        weights = self.facts.pretrained.path if self.facts.pretrained else None
        module = DetectorModule(spec, loss_settings(self.config), weights, **optimising_settings(self.config))
        if self.facts.init_checkpoint is not None:
            module.start_from(self.facts.init_checkpoint)
        return module

    def data(self, spec: DetectorSpec, every: int, per_frame_share: float) -> "VideoData":
        """Build the DataModule for such a detector."""
        from scnn.data.module import VideoData

        config, recipe = self.config, self.config.recipe
        return VideoData(
            self.dataset,
            spec,
            every,
            recipe.batch_frames,
            recipe.batch_snippets,
            per_frame_share,
            augment=build(config.augment, "augment"),
            seed=config.seed,
            workers=config.workers,
            crop=recipe.crop,
            crop_snippets=recipe.crop_snippets,
            noise=recipe.noise,
            validation_frames=recipe.validation_frames,
        )


def loss_settings(config: RunConfig) -> dict[str, Any]:
    """Return the `loss.*` keys that the task does not take itself."""
    return without(config.loss, *detector_spec(config).task)


def optimising_settings(config: RunConfig) -> dict[str, Any]:
    """Return the arguments of `Optimising`."""
    keys = ("optimiser", "schedule", "lr", "momentum", "weight_decay", "warmup")
    return {key: getattr(config.recipe, key) for key in keys}


def starting_detector(spec: DetectorSpec, facts: Facts) -> Detector:
    """Build a detector with the weights that its training starts from."""
    detector = Detector(spec, facts.pretrained.path if facts.pretrained else None)
    if (start := facts.init_checkpoint) is not None:
        try:
            load_exactly(detector, start.weights, start.path)
        except UserError as error:
            raise UserError(f"{error}. It was trained with {start.run.get('architecture', 'other parts')}") from error
    return detector


def prepare_run(job: Job) -> Run:
    """Resolve a job's config, and work out which run it is."""
    facts, machine = Facts(job), Machine.for_trainer(job.config.trainer)
    config = resolve_model(job.config, facts)
    spec = detector_spec(config)
    dataset, scheme, start = facts.data_for(spec.task), build(spec.scheme, "scheme", kind=Scheme), facts.init_checkpoint
    config = resolve_training(config, dataset, machine)

    temporal_terms = [f"loss.{term}" for term in dataset.task.criterion.temporal_terms]
    unused = [f"scnn.{name}" for name in scheme.unused_arguments]
    if scheme.sampling.is_per_frame:
        unused += temporal_terms
        if not config.recipe.crop:  # after crops, its last steps take as many whole frames as an SCNN's
            unused.append("recipe.batch_snippets")
    choices = training_choices(config, unused) | {
        "backbone": job.names["backbone"],
        "backbone.weights": facts.pretrained and content_digest(facts.pretrained.path),
        "init": start and start.run.get("method", content_digest(start.path)),
        "data.fingerprint": dataset.fingerprint,
        "trainer.devices": machine.processes_per_node,
        "trainer.precision": job.config.trainer["precision"],  # as asked for, so that another processor resumes it
    }

    outputs, method = config.cache.parent, _method_name(job, scheme)
    identity = digest([choices, config.seed, start and content_digest(start.path)])
    folder = outputs / "runs" / re.sub(r"[^\w.-]", "_", f"{job.names['data']}-{method}-{identity[:10]}")
    pretraining_folder = None
    if config.recipe.per_frame_share and config.trainer["max_epochs"]:
        scheme_keys = [key for key in choices if key.startswith(("scnn.", "scheme."))]
        shared = without(choices, *scheme_keys, *temporal_terms, "recipe.batch_snippets", "detect_every")
        pretraining_folder = outputs / "stages" / digest([shared, spec.pretraining.scheme, config.seed])
    name = "-".join(filter(None, [config.sweep.variant, method, config.sweep.label]))
    return Run(config, job.names, facts, spec, dataset, choices, name, folder, pretraining_folder)


def _method_name(job: Job, scheme: Scheme) -> str:
    fields = scheme.describe()
    words = [] if job.names["scheme"] == "snippet" else [job.names["scheme"]]
    if fields["m"] is not None:
        words.append("m{m}-N{N}-{rule}".format(**fields))
    return "-".join([job.names["backbone"], *(words or ["per-frame"]), f"seed{job.config.seed}"])
