"""A job in a process of its own, which is a plain Hydra application."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import hydra
import yaml
from omegaconf import DictConfig

from scnn.engine.process import keep_freed_memory
from scnn.errors import UserError
from scnn.experiment.config.compose import main_folder
from scnn.experiment.config.overrides import path_override
from scnn.experiment.config.schema import Job, RunConfig, typed
from scnn.experiment.imports import import_training_stack
from scnn.experiment.outcome import FILE, Outcome, read_outcome

GRACE_SECONDS = 10
PLANNED_JOB = "SCNN_PLANNED_JOB"  # in the environment of a sweep's job: its `Job`, as YAML


class JobProcess:
    """Starts a job, whose Hydra files go to `folder`. Its process group holds its DDP ranks and loaders too."""

    def __init__(
        self,
        overrides: Sequence[str],
        config_folder: str,
        folder: Path,
        environment: Mapping[str, str],
        log: Path | None = None,
        number: int = 0,
    ) -> None:
        self.outcome_file = folder / FILE.format(number)
        folder.mkdir(parents=True, exist_ok=True)
        self.outcome_file.unlink(missing_ok=True)
        args = [f"--config-path={config_folder}", *overrides, "hydra.mode=RUN", path_override("hydra.run.dir", folder)]
        args += [f"hydra.job.num={number}", f"hydra.job.id='{number}'"]
        with ExitStack() as stack:
            output = stack.enter_context(log.open("ab")) if log else None
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scnn.experiment", *args],
                env={**environment, "PYTHONPATH": os.pathsep.join(sys.path), "HYDRA_FULL_ERROR": "1"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def has_ended(self) -> bool:
        """Whether its first process has ended."""
        return self.process.poll() is not None

    def outcome(self) -> Outcome | UserError | None:
        """Wait for the job's end, and return its outcome or its failure. A node other than the first has neither."""
        status = self.process.wait()
        self.close()
        stored = read_outcome(self.outcome_file)
        if stored is None and status:
            return UserError(f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}")
        return stored

    def interrupt(self) -> None:
        """Do what Ctrl-C does, so that it closes its files."""
        self._signal(signal.SIGINT)

    def close(self) -> None:
        """Give it a moment to end, and then kill whatever is left of it."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
        self.process.communicate()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


def _end_with_the_parent() -> None:
    """The parent holds the other end of standard input, so that closes however the parent dies."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _execute(config: DictConfig) -> None:
    planned = yaml.safe_load(os.environ.get(PLANNED_JOB, ""))
    try:
        import_training_stack().execute(config, planned and Job(typed(RunConfig, planned["config"]), planned["names"]))
    except (UserError, OSError):  # the parent prints it from the outcome
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def main() -> None:
    """Run the job that the command line describes, as the process that `JobProcess` starts."""
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    keep_freed_memory()
    hydra.main(main_folder(None), "train", "1.3")(_execute)()
