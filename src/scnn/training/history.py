"""All that a training logs, as metrics.csv."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only
from typing_extensions import override

from scnn.files import atomic

Row = dict[str, float]


def read_history(path: Path) -> list[Row]:
    """Read the rows of a metrics.csv, if there is one."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        whole = [line for line in file if line.endswith("\n")]  # it may have been cut off
    return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(whole)]


class History(Logger):
    """Writes metrics.csv. Unlike Lightning's CSVLogger, it keeps the rows of the training that this one continues."""

    name, version = "history", 0

    def __init__(self, path: Path, rows: list[Row]) -> None:
        super().__init__()
        self.path, self.rows = path, rows
        self.written = 0

    @property
    @override
    def save_dir(self) -> str:
        return str(self.path.parent)

    @override
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        pass

    @override
    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.append({"step": step or 0, **metrics})
        if "val/loss" in metrics or len(self.rows) >= self.written + 100:
            self.finalize("running")

    @override
    @rank_zero_only
    def finalize(self, status: str) -> None:
        if len(self.rows) == self.written:
            return
        with atomic(self.path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in self.rows for name in row)))
            writer.writeheader()
            writer.writerows(row | {"step": int(row["step"])} for row in self.rows)
        self.written = len(self.rows)
