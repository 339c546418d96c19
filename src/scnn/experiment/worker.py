"""`python -m scnn.experiment.worker FOLDER` forks a process for each of the folder's jobs that its input names."""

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
from scnn.experiment.imports import import_running
from scnn.experiment.processes import failure_in
from scnn.files import atomic, write_text


def _end_with_the_sweep() -> None:
    """The sweep holds the other end of standard input, so it closes however the sweep dies."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _run(order: Path) -> None:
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


def _serve(folder: Path) -> None:
    """It computes nothing itself: neither CUDA nor OpenMP survives a fork once it has started."""
    import_running()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number, logged in map(str.split, sys.stdin):
        order = folder / f"{number}.order"
        if not (job := os.fork()):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if logged == "True":
                with order.with_suffix(".log").open("ab") as log:
                    for stream in (1, 2):
                        os.dup2(log.fileno(), stream)
            sys.argv[1:] = [str(order)]  # the command that Lightning repeats for a job's other ranks
            _run(order)
        write_text(order.with_suffix(".status"), str(os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])))


if __name__ == "__main__":
    (_serve if Path(sys.argv[1]).is_dir() else _run)(Path(sys.argv[1]))
