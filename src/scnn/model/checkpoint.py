"""What a checkpoint holds beside Lightning's own state, and the detector rebuilt from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from scnn.errors import UserError, require_range
from scnn.model.detector import Detector
from scnn.model.migrations import MIGRATIONS
from scnn.model.spec import DetectorSpec
from scnn.network.weights import load_exactly, read_tensors
from scnn.targets import build, disarm, parameters_of

FORMAT = 2
KEY = "scnn"
WEIGHTS_PREFIX = "detector."
# The arguments that leave a detector's weights as they are, each with a scheme that takes it.
CHANGEABLE = {"m": "snippet", "N": "snippet", "rule": "snippet", "threshold": "sparse", "margin": "sparse"}


def header(spec: DetectorSpec, run: dict[str, Any]) -> dict[str, Any]:
    """Return the checkpoint's `scnn` entry. `run` holds plain values only, so that it loads without pickled code."""
    return {"format": FORMAT, "spec": asdict(spec), "run": run}


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file, opened."""

    path: Path
    spec: DetectorSpec
    run: dict[str, Any]  # data, data_fingerprint, engine, detect_every, method, validation, and the training so far
    contents: dict[str, Any]  # all of the file, in the present format

    @classmethod
    def read(cls, path: Path, trust: bool = False) -> "Checkpoint":
        """Open a checkpoint of any released format. Without `trust`, nothing in it can name code to run."""
        if path.is_dir():
            raise UserError(f"{path} is a folder; a run's detector is its checkpoints/best.ckpt")
        contents = read_tensors(path)
        entry = contents.get(KEY) if isinstance(contents, dict) else None
        if not isinstance(entry, dict):
            raise UserError(f"{path} is not an scnn checkpoint; a backbone's weights go in backbone.weights=")
        if entry.get("format") not in range(1, FORMAT + 1):
            raise UserError(f"{path} has format {entry.get('format')}, and this release reads {FORMAT}; upgrade scnn")
        try:
            for migrate in MIGRATIONS[entry["format"] - 1 :]:
                migrate(contents)
            if not trust:
                disarm(contents)
            return cls(path, DetectorSpec(**entry["spec"]), entry["run"], contents)
        except (KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{path} is an incomplete checkpoint ({error})") from error

    @property
    def weights(self) -> dict[str, Tensor]:
        """The detector's state dict."""
        state = self.contents.get("state_dict", {})
        return {key.removeprefix(WEIGHTS_PREFIX): state[key] for key in state if key.startswith(WEIGHTS_PREFIX)}

    def detector(self, *, conf: float | None = None, scheme: str | None = None, **changes: Any) -> Detector:
        """Build the detector in evaluation mode.

        `conf` replaces its threshold, `scheme` names another for the same weights, and `changes` are that scheme's.
        """
        if unknown := sorted(set(changes) - set(CHANGEABLE)):
            raise UserError(f"only {', '.join(CHANGEABLE)} can differ from the checkpoint's, not {unknown[0]}")
        spec = self.spec if scheme is None else self.spec.under(scheme)
        arguments = parameters_of(spec.scheme, "scheme")
        if scheme is not None and "m" not in arguments and changes.get("m") is None:  # that scheme is per frame anyway
            changes.pop("m", None)
        if lacking := sorted(set(changes) - arguments):
            raise UserError(f"this detector's scheme has no {lacking[0]}; that needs scheme={CHANGEABLE[lacking[0]]}")
        detector = Detector(spec.changed(**changes))
        if detector.scheme.norm != build(self.spec.scheme, "scheme").norm:
            raise UserError("a detector trained with scnn.norm=paper has no per-frame network: its layers differ")
        load_exactly(detector, self.weights, self.path)
        detector.threshold = self.run["threshold"] if conf is None else conf
        require_range("conf", detector.threshold, 0, 1)
        return detector.calibrated(self.run.get("calibration", {})).eval()
