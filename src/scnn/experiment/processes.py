"""Starting, watching and ending the process of one job."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from scnn.experiment.job import Job
from scnn.files import write_json

GRACE_SECONDS = 10


def write_order(path: Path, action: str, jobs: Sequence[Job]) -> Path:
    """`action` is `run`, or its two halves `train` and `time`. Configs are resolved, so later edits change nothing."""
    write_json(path, {"action": action, "jobs": [asdict(job) for job in jobs]})
    return path


def failure_of(order: Path, otherwise: str) -> str:
    note = order.with_suffix(".error")
    return note.read_text(encoding="utf-8") if note.exists() else otherwise


class Worker:
    """It leads a process group, which holds its DDP ranks and data loaders too."""

    def __init__(self, order: Path, environment: Mapping[str, str], log: Path | None = None) -> None:
        self.order = order
        inherited = {name: value for name, value in os.environ.items() if name != "WANDB_RUN_ID"}
        with ExitStack() as stack:
            output = None if log is None else stack.enter_context(log.open("ab"))
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scnn.experiment.worker", str(order)],
                env=inherited | dict(environment),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def close(self) -> str | None:
        """End whatever is left of it, and give the reason if it failed."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
        self.process.communicate()
        status = self.process.returncode
        if not status:
            return None
        return failure_of(
            self.order, f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)
