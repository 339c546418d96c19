"""One job in several processes. The first takes the locks and decides what is trained; the others follow it."""

import os
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment

from scnn.errors import UserError
from scnn.files import read_json, write_json

LEADERS_FOLDER = "SCNN_LEADERS_FOLDER"
ATTEMPT = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")


def started_by_srun() -> bool:
    """A batch script has SLURM_NTASKS too, though nothing has started those tasks."""
    step = os.environ.get("SLURM_STEP_ID", "")
    in_step = step.isdigit() and int(step) < 2**31  # batch scripts and interactive shells have reserved numbers
    return in_step and int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1")) > 1


def cluster_plugins(in_cluster: bool) -> list[Any]:
    if in_cluster and "TORCHELASTIC_RUN_ID" in os.environ:
        return []
    if not (in_cluster and started_by_srun()):
        return [LightningEnvironment()]
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise UserError("under srun, ask for --ntasks-per-node equal to trainer.devices, not for --ntasks")
    return [SLURMEnvironment(auto_requeue=False)]  # requeueing is submitit's, and the run resumes from last.ckpt


def _attempt() -> list[str | None]:
    return [os.environ.get(name) for name in ATTEMPT]


def announce(folder: Path, stage: Path | None, fits: list[str]) -> None:
    write_json(
        folder / ".plan", {"attempt": _attempt(), "folder": str(folder), "stage": stage and str(stage), "fits": fits}
    )
    # Ranks that Lightning starts read the source later, and would take an edit for another run.
    os.environ[LEADERS_FOLDER] = str(folder)


def await_plan(folder: Path) -> dict[str, Any]:
    while (plan := read_json(Path(os.environ.get(LEADERS_FOLDER, folder), ".plan"))).get("attempt") != _attempt():
        time.sleep(0.2)
    return plan


def await_leader(lock: FileLock) -> None:
    """SLURM's WaitTime kills a job some time after its first task ends, so none leaves while the first still tests."""
    if started_by_srun():
        with lock:
            pass
