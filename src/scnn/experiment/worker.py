"""A sweep's job in a process of its own: `python -m scnn.experiment.worker ORDER`."""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from hydra.core.utils import JobStatus, run_job, setup_globals
from hydra.version import setbase

from scnn.engine.hardware import keep_freed_memory
from scnn.errors import UserError, first_line
from scnn.experiment.processes import failure_in
from scnn.files import atomic


def _end_with_the_sweep() -> None:
    """The sweep holds the other end of standard input, so it closes however the sweep dies."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def main(order: Path) -> None:
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    keep_freed_memory()
    setbase("1.3")
    setup_globals()
    with order.open("rb") as file:
        sys.path[:] = pickle.load(file)
        config, context, task = pickle.load(file)
    try:
        returned = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    except KeyboardInterrupt:
        sys.exit(130)
    if (error := failure_in(returned)) is not None:
        if not isinstance(error, UserError | OSError):
            traceback.print_exception(error)
        print(f"error: {error}", file=sys.stderr, flush=True)
    answer = returned.return_value if returned.status == JobStatus.COMPLETED else UserError(first_line(error))  # type: ignore[arg-type]
    if answer is not None:  # the other processes of a DDP job have none
        with atomic(order.with_suffix(".answer")) as scratch:
            scratch.write_bytes(pickle.dumps(answer))
    sys.exit(int(error is not None))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
