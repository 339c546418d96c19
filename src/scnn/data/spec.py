"""Which dataset to read, and how to split it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from scnn.errors import UserError
from scnn.network.registry import require_choice


@dataclass(unsafe_hash=True)
class DataSpec:
    name: str = "demo"
    root: str | None = None
    split: str = "time"
    clips: int | None = None  # how many the demo generates

    def __post_init__(self) -> None:
        require_choice("data", self.name, ("demo", "videos", "dac", "uav123"))
        if self.synthetic and self.root is not None:
            raise UserError("data=demo generates its own clips; for data.root add data=videos, data=dac or data=uav123")
        if self.synthetic and (self.clips or 0) < 3:
            raise UserError(f"data.clips must be at least 3, not {self.clips}")
        if not self.synthetic and not self.root:
            raise UserError(f"data={self.name} needs data.root=FOLDER")
        if self.root and not Path(self.root).expanduser().is_dir():
            raise UserError(f"data.root={self.root} is not a folder")

    @property
    def synthetic(self) -> bool:
        return self.name == "demo"

    def portable(self) -> dict[str, Any]:
        """Plain values with absolute paths, which hold in any working folder."""
        paths = {"root": self.root, "split": None if self.split in ("time", "video") else self.split}
        return asdict(self) | {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}
