"""A sweep's job in a process of its own: `python -m scnn.experiment.worker ORDER.json`."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from scnn.engine.hardware import choose_device, keep_freed_memory
from scnn.errors import UserError, first_line
from scnn.experiment.job import Job, Run
from scnn.files import digest, write_json, write_text


def _end_with_the_sweep() -> None:
    """The sweep holds the other end of standard input, so it closes however the sweep dies."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _time(runs: list[Run]) -> None:
    from scnn.experiment import measuring

    twins: dict[str, list[Run]] = {}
    for run in runs:
        if run.untimed.exists():
            twins.setdefault(digest([run.spec.twin, run.config.engine, run.config.trainer["precision"]]), []).append(
                run
            )
    for group in twins.values():
        device = choose_device("cpu" if group[0].config.trainer["accelerator"] == "cpu" else "auto")
        untimed = [(run, json.loads(run.untimed.read_bytes())) for run in group]
        for run, result in zip(
            group, measuring.with_speeds(untimed, measuring.engine_for(group[0], device)), strict=True
        ):
            write_json(run.result, result)
            run.untimed.unlink(missing_ok=True)


def _work(action: str, jobs: list[Job]) -> None:
    from scnn.experiment.training import execute

    sys.path.extend(jobs[0].import_paths)
    if action == "time":
        _time([Run(job) for job in jobs])
    else:
        execute(Run(jobs[0]), timed=action == "run")


def main(order_path: Path) -> None:
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    keep_freed_memory()
    order = json.loads(order_path.read_bytes())
    try:
        _work(order["action"], [Job.from_plain(job) for job in order["jobs"]])
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        write_text(order_path.with_suffix(".error"), first_line(error))
        if not isinstance(error, UserError):
            raise
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
