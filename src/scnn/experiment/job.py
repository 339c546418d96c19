"""A job is what the user asked for. A run is that job with its data, its starting weights and its folder."""

import inspect
import pkgutil
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scnn.data.spec import DataSpec
from scnn.detection.detector import Detector, DetectorSpec
from scnn.errors import UserError
from scnn.experiment.schema import RunConfig, flatten, typed
from scnn.files import content_digest, digest
from scnn.inference.checkpoint import Checkpoint
from scnn.network.building import is_supported
from scnn.network.weights import Pretrained, load_exactly, locate

if TYPE_CHECKING:
    from scnn.data.dataset import Dataset

RESULTS_VERSION = 1  # raise it when the same config and data would give another result
WITHOUT_EFFECT: tuple[str, ...] = ("outputs", "workers", "wandb.", "sweep.", "data.root", "data.split", "seed")
WITHOUT_EFFECT += ("recipe.epochs", "recipe.tuning_epochs")  # they count as trainer.max_epochs
WITHOUT_EFFECT += ("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.log_every_n_steps")
STATISTICAL_ONLY: tuple[str, ...] = ("scnn.N", "scnn.rule", "scnn.norm", "scnn.ica", "loss.fit")
STATISTICAL_ONLY += ("recipe.batch_snippets", "recipe.per_frame_share")


@dataclass
class Job:
    config: RunConfig
    backbone: str  # the name of its YAML file
    variant: str | None = None
    point: str = ""  # its place in the sweep's grid, which its sibling variants share
    import_paths: list[str] = field(default_factory=list)
    group: str | None = None  # the sweep, for W&B

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Job":
        return replace(cls(**values), config=typed(RunConfig, values["config"]))

    @property
    def name(self) -> str:
        scnn = self.config.scnn
        method = "per-frame" if scnn.m is None else f"m{scnn.m}-N{scnn.N}-{scnn.rule}"
        return "-".join(filter(None, (self.variant, self.backbone, method, f"seed{self.config.seed}")))

    @property
    def needs(self) -> str | None:
        """The sibling variant that `init=@NAME` starts from."""
        init = self.config.init or ""
        return init[1:] if init.startswith("@") else None

    def starting_from(self, checkpoint: Path) -> "Job":
        return replace(self, config=replace(self.config, init=str(checkpoint)))


@cache
def open_dataset(spec: DataSpec, folder: Path) -> "Dataset":
    from scnn.data.dataset import Dataset, index_of

    dataset = Dataset(spec, index_of(spec, folder))
    dataset.require("train", "val", "test")
    return dataset


@cache
def _pretrained(name: str, folder: Path) -> Pretrained:
    return locate(name, folder)


class Run:
    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config
        weights = self.config.backbone.get("weights")
        self.pretrained = None if weights is None else _pretrained(str(weights), self.config.cache / "hub")

    @cached_property
    def start(self) -> Checkpoint | None:
        init = self.config.init
        return None if init is None or self.job.needs else Checkpoint.read(Path(init).expanduser())

    @cached_property
    def spec(self) -> DetectorSpec:
        """Weights bring the input normalisation that they were trained with."""
        if self.start is not None:
            return self.config.detector_spec(pixel_mean=self.start.spec.pixel_mean, pixel_std=self.start.spec.pixel_std)
        if self.pretrained is not None:
            return self.config.detector_spec(pixel_mean=self.pretrained.mean, pixel_std=self.pretrained.std)
        return self.config.detector_spec()

    def detector(self) -> Detector:
        detector = Detector(self.spec, pretrained=self.pretrained.path if self.pretrained else None)
        if self.start is not None:
            try:
                load_exactly(detector, self.start.weights, self.start.path)
            except UserError as error:
                raise UserError(f"{error}. It was trained with {self.start.run['architecture']}") from error
        return detector

    @property
    def dataset(self) -> "Dataset":
        return open_dataset(self.config.data, self.config.cache)

    @cached_property
    def choices(self) -> dict[str, Any]:
        """All but the seed that changes the result. Files count by what they hold, not by where they lie."""
        ignored = WITHOUT_EFFECT + (STATISTICAL_ONLY if self.config.scnn.m is None else ())
        values = flatten(asdict(self.config)) | {"recipe.per_frame_share": self.config.per_frame_share}
        choices = {
            key: value for key, value in values.items() if key not in ignored and key.split(".")[0] + "." not in ignored
        }
        del choices["recipe.lr" if self.start else "recipe.tuning_lr"]
        return choices | {
            "backbone": self.job.backbone,
            "backbone.weights": self.pretrained and content_digest(self.pretrained.path),
            "backbone.source": _own_code(self.spec.backbone),
            "init": self.start and self.start.run["method"],
            "data.fingerprint": self.dataset.fingerprint,
            "results_version": RESULTS_VERSION,
        }

    @cached_property
    def folder(self) -> Path:
        identity = digest([self.choices, self.config.seed, self.start and content_digest(self.start.path)])
        name = re.sub(r"[^\w.-]", "_", replace(self.job, variant=None).name)
        return Path(self.config.outputs).expanduser() / "runs" / f"{self.config.data.name}-{name}-{identity[:10]}"

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def untimed(self) -> Path:
        """The result so far of a job that shared its device, and so has yet to be timed."""
        return self.folder / "untimed.json"


def _own_code(description: Any) -> str | None:
    """A digest of the files that define a user's own targets, so that editing one makes a new run."""
    if isinstance(description, list):
        description = dict(enumerate(description))
    if not isinstance(description, dict):
        return None
    found = [_own_code(value) for value in description.values()]
    if "_target_" in description and not is_supported(description):
        module = inspect.getmodule(pkgutil.resolve_name(description["_target_"]))
        if file := getattr(module, "__file__", None):
            found.append(content_digest(Path(file)))
    return digest(list(filter(None, found))) if any(found) else None
