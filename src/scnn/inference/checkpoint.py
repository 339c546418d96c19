"""What a checkpoint holds beside Lightning's own state, and the detector rebuilt from it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from scnn.detection.detector import Detector, DetectorSpec
from scnn.errors import UserError
from scnn.network.weights import load_exactly, read_tensors

FORMAT = 1
KEY = "scnn"
WEIGHTS_PREFIX = "detector."


def header(spec: DetectorSpec, run: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's `scnn` entry. `run` holds plain values only, so that it loads with `weights_only=True`."""
    return {"format": FORMAT, "spec": asdict(spec), "run": run}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    spec: DetectorSpec
    run: dict[str, Any]  # data, data_fingerprint, engine, detect_every, loss_degree, method, and the training so far
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if path.is_dir():
            raise UserError(f"{path} is a folder; a run's detector is its checkpoints/best.ckpt")
        stored = read_tensors(path)
        own = stored.get(KEY) if isinstance(stored, dict) else None
        if not isinstance(own, dict):
            raise UserError(f"{path} is not an scnn checkpoint; a backbone's own weights go in backbone.weights=")
        if own.get("format") != FORMAT:
            raise UserError(f"{path} has format {own.get('format')}, and this release reads {FORMAT}; upgrade scnn")
        try:
            weights = {key.removeprefix(WEIGHTS_PREFIX): value for key, value in stored["state_dict"].items()}
            return cls(path, DetectorSpec(**own["spec"]), own["run"], weights)
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is an incomplete checkpoint ({error})") from error

    def detector(self, *, trust: bool = False, **changes: Any) -> Detector:
        """The detector in evaluation mode. `changes` may give another m, N or rule."""
        if unknown := sorted(set(changes) - {"m", "N", "rule"}):
            raise UserError(f"only m, N and rule can differ from the checkpoint's, not {unknown[0]}")
        spec = replace(self.spec, **changes)
        if spec.norm == "paper" and spec.m is None:
            raise UserError("a detector trained with scnn.norm=paper has no per-frame network: its layers differ")
        detector = Detector(spec, trust=trust)
        load_exactly(detector, self.weights, self.path)
        return detector.eval()
