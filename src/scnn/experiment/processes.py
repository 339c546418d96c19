"""Starting, watching and ending the process of one job."""

import io
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr, suppress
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
    """It leads a process group, which holds its DDP ranks and data loaders too."""

    def __init__(self, path: Path, order: Any, environment: Mapping[str, str], log: Path | None) -> None:
        """The order holds the job's composed config, so later edits to the config files change nothing."""
        self.path, self.answer = path, path.with_suffix(".answer")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(sys.path) + pickle.dumps(order))
        self.answer.unlink(missing_ok=True)
        inherited = {name: value for name, value in os.environ.items() if name != "WANDB_RUN_ID"}
        with ExitStack() as stack:
            output = None if log is None else stack.enter_context(log.open("ab"))
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scnn.experiment.worker", str(path)],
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

    def close(self) -> JobReturn:
        """End whatever is left of it."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
        self.process.communicate()
        status = self.process.returncode
        reason = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        answer = pickle.loads(self.answer.read_bytes()) if self.answer.exists() else UserError(reason)
        for path in (self.path, self.answer):
            path.unlink(missing_ok=True)
        returned = JobReturn(status=JobStatus.FAILED if isinstance(answer, Exception) else JobStatus.COMPLETED)
        returned.return_value = answer
        return returned

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)
