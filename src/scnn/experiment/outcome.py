"""How a job ended. It leaves that in its Hydra folder, where the process that started it looks."""

from pathlib import Path
from typing import Self

from scnn.errors import UserError
from scnn.files import read_json, write_json

FILE = ".scnn-outcome-{}.json"  # by the job's number, since the jobs of a sweep may share a folder
SHARED_DEVICE = "SCNN_SHARED_DEVICE"  # set in the environment of a job that must not time itself


class Outcome(float):
    """What a job returns. As a number it is the validation objective, for sweepers that search."""

    folder: Path  # of its run
    skipped: bool  # whether the run was finished already
    number: int  # in its sweep

    def __new__(cls, score: float, folder: Path = Path(), skipped: bool = False, number: int = 0) -> Self:
        """Make the number, and attach the rest to it."""
        outcome = super().__new__(cls, score)
        outcome.folder, outcome.skipped, outcome.number = folder, skipped, number
        return outcome

    @property
    def checkpoint(self) -> Path:
        """The run's best checkpoint."""
        return self.folder / "checkpoints" / "best.ckpt"


def write_outcome(path: Path, outcome: Outcome | str) -> None:
    """Store an outcome, or the message of a failure."""
    if isinstance(outcome, str):
        write_json(path, {"error": outcome})
    else:
        write_json(path, {"score": float(outcome), **vars(outcome), "folder": str(outcome.folder)})


def read_outcome(path: Path) -> Outcome | UserError | None:
    """Return what a job has stored, or None if it has stored nothing."""
    stored = read_json(path)
    if "error" in stored:
        return UserError(stored["error"])
    return Outcome(stored["score"], Path(stored["folder"]), stored["skipped"], stored["number"]) if stored else None
