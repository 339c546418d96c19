"""Handing out this machine's devices. Lock files keep two sweeps with one `outputs` folder apart."""

import os
import socket
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scnn.engine.hardware import gpu_count, usable_cores
from scnn.errors import UserError


class Devices:
    """GPUs, or on a CPU one slot unless `chosen` lists more. Each takes `capacity` jobs at once."""

    def __init__(self, chosen: Sequence[int] | None, capacity: int, accelerator: str, locks: str) -> None:
        count = 0 if accelerator == "cpu" else gpu_count()
        if not count and accelerator not in ("auto", "cpu"):
            raise UserError(f"trainer.accelerator={accelerator}, but torch sees no GPU")
        self.gpus, self.capacity = count > 0, capacity
        indices = range(count or 1) if chosen is None else chosen
        if not indices or len(set(indices)) < len(indices) or min(indices) < 0 or (count and max(indices) >= count):
            raise UserError(f"sweep.devices={list(indices)} must list different devices; torch sees {count} GPUs")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if count else []
        self.names = [visible[index].strip() if any(visible) else str(index) for index in indices]
        folder = Path(locks).expanduser()
        # Each SLURM job has its devices to itself, though cgroups may number every job's from 0.
        place = "-".join([socket.gethostname(), *filter(None, map(os.environ.get, ("SLURM_JOB_ID", "SLURM_STEP_ID")))])
        prefix = f"{place}-{'gpu' if count else 'cpu'}"
        self.locks = {name: FileLock(folder / f"{prefix}{name.replace('/', '_')}.lock") for name in self.names}
        self.load: Counter[str] = Counter()

    def needed_by(self, trainer: Any) -> int:
        """Count the devices that a job with these `trainer.*` keys takes."""
        wanted = trainer["devices"]
        if not isinstance(wanted, int) or wanted < 1:
            raise UserError(f"in a sweep trainer.devices is a count, not {wanted}; choose GPUs with sweep.devices")
        if trainer["num_nodes"] != 1:
            raise UserError("a sweep over several nodes needs hydra/launcher=slurm")
        if self.gpus and wanted > len(self.names):
            raise UserError(f"trainer.devices={wanted}, but the sweep has {len(self.names)} GPUs")
        return wanted if self.gpus else 1

    def take(self, count: int, capacity: int) -> list[str] | None:
        """Take the least busy devices and return their names, or None if too few have room."""
        taken: list[str] = []
        for name in sorted(self.names, key=self.load.__getitem__):
            if len(taken) < count and self.load[name] < capacity:
                try:
                    self.locks[name].acquire(timeout=0)  # re-entrant, so this sweep's jobs may share
                except Timeout:
                    continue
                self.load[name] += 1
                taken.append(name)
        if len(taken) == count:
            return taken
        self.give_back(taken)
        return None

    def give_back(self, names: Sequence[str]) -> None:
        """Free devices that were taken."""
        for name in names:
            self.load[name] -= 1
            self.locks[name].release()

    def environment(self, names: Sequence[str], capacity: int) -> dict[str, str]:
        """Return the variables that keep a job to these devices, and to its share of the cores."""
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(names)} if self.gpus else {}
        rivals = len(self.names) * capacity
        if rivals > 1 and "OMP_NUM_THREADS" not in os.environ:
            environment["OMP_NUM_THREADS"] = str(max(1, usable_cores() // rivals))
        return environment

    def describe(self, names: Sequence[str]) -> str:
        """Name some devices for a message."""
        return f"{'GPU' if self.gpus else 'CPU slot'} {','.join(names)}"
