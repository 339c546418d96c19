"""Starting, watching and ending the process of one job."""

import io
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any, Self

from hydra.core.utils import JobReturn, JobStatus

from scnn.errors import UserError

GRACE_SECONDS = 10
SHARED_DEVICE = "SCNN_SHARED_DEVICE"  # set for a job that must not time itself


class Outcome(float):
    """What a job returns. As a number it is the validation objective, for sweepers that search."""

    checkpoint: Path
    skipped: bool

    def __new__(cls, score: float, checkpoint: Path = Path(), skipped: bool = False) -> Self:
        outcome = super().__new__(cls, score)
        outcome.checkpoint, outcome.skipped = checkpoint, skipped
        return outcome


def failure_in(returned: JobReturn) -> Exception | None:
    """Hydra gives a job's error only by announcing and raising it."""
    try:
        with redirect_stderr(io.StringIO()):
            _ = returned.return_value
    except Exception as error:
        return error
    return None


class Worker:
    """A process that imports the libraries once and forks each job. Its group holds DDP ranks and loaders too."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        inherited = {name: value for name, value in os.environ.items() if name != "WANDB_RUN_ID"}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "scnn.experiment.worker", str(folder)],
            env=inherited | dict(environment),
            stdin=subprocess.PIPE,
            start_new_session=True,
            bufsize=0,
        )
        self.folder, self.order = folder, folder / "none"

    def start(self, number: int, order: Any, logged: bool) -> None:
        """The order holds the job's composed config, so later edits to the config files change nothing."""
        self.order = self.folder / f"{number}.order"
        self._tidy()
        self.order.write_bytes(pickle.dumps(sys.path) + pickle.dumps(order))
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # its death is reported as the job's
            self.process.stdin.write(f"{number} {logged}\n".encode())

    @property
    def running(self) -> bool:
        return self.order.exists() and not self.order.with_suffix(".status").exists() and self.process.poll() is None

    def result(self) -> JobReturn:
        ended, answered = self.order.with_suffix(".status"), self.order.with_suffix(".answer")
        status = int(ended.read_text()) if ended.exists() else self.process.wait()
        reason = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        answer = pickle.loads(answered.read_bytes()) if answered.exists() else UserError(reason)
        self._tidy()
        returned = JobReturn(status=JobStatus.FAILED if isinstance(answer, Exception) else JobStatus.COMPLETED)
        returned.return_value = answer
        return returned

    def interrupt(self) -> None:
        if self.running:
            self._signal(signal.SIGINT)

    def close(self) -> None:
        """End whatever is left of it."""
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            while self.running and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            self._signal(signal.SIGKILL)
        self.process.communicate()

    def _tidy(self) -> None:
        for suffix in (".order", ".status", ".answer"):
            self.order.with_suffix(suffix).unlink(missing_ok=True)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)
