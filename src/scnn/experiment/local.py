"""A sweep on this machine: each job a fresh process on the next free device."""

import time
from collections.abc import Sequence
from pathlib import Path

from scnn.experiment.devices import Devices
from scnn.experiment.job import Run
from scnn.experiment.processes import Worker, write_order
from scnn.experiment.schedule import Schedule

POLL_SECONDS = 0.1


def run_locally(runs: Sequence[Run], folder: Path) -> Schedule:
    config = runs[0].config
    devices = Devices(
        config.sweep.devices, config.sweep.jobs_per_device, config.trainer["accelerator"], config.cache / "locks"
    )
    for run in runs:
        devices.needed_by(run.config.trainer)
    schedule = Schedule(runs, timed=devices.capacity == 1)
    _train(schedule, devices, folder)
    if not schedule.timed:
        _time(schedule, devices, folder)
    return schedule


def _train(schedule: Schedule, devices: Devices, folder: Path) -> None:
    active: dict[Worker, tuple[Run, list[str]]] = {}
    try:
        while True:
            for worker in [worker for worker in active if not worker.running]:
                run, names = active.pop(worker)
                schedule.ended(run, worker.close())
                print(f"{run.job.name}: left {devices.describe(names)}", flush=True)
                devices.give_back(names)
                time.sleep(POLL_SECONDS)  # another sweep's turn to ask
            schedule.advance()
            if not (active or schedule.ready or schedule.waiting):
                return
            while schedule.ready and (taken := devices.take(devices.needed_by(schedule.ready[0].config.trainer))):
                run = schedule.ready.pop(0)
                order = write_order(folder / f"{run.folder.name}.json", "run" if schedule.timed else "train", [run.job])
                log = order.with_suffix(".log") if devices.places > 1 else None
                print(
                    f"{run.job.name}: starts on {devices.describe(taken)}" + (f", log in {log}" if log else ""),
                    flush=True,
                )
                active[Worker(order, devices.environment(taken, sharing=True), log)] = run, taken
            time.sleep(POLL_SECONDS)
    finally:
        for worker in active:
            worker.interrupt()
        for worker in active:
            worker.close()


def _time(schedule: Schedule, devices: Devices, folder: Path) -> None:
    """Jobs that shared a device are timed afterwards, alone and against one baseline."""
    untimed = [run for run in {run.folder: run for run in schedule.located.values()}.values() if run.untimed.exists()]
    if not untimed:
        return
    while not (taken := devices.take(1)):
        time.sleep(POLL_SECONDS)
    print(f"Timing {len(untimed)} runs on {devices.describe(taken)}", flush=True)
    order = write_order(folder / "timing.json", "time", [run.job for run in untimed])
    worker = Worker(order, devices.environment(taken, sharing=False))
    try:
        worker.process.wait()
    finally:
        worker.interrupt()
        failure = worker.close()
        devices.give_back(taken)
    schedule.timed = True
    for run in untimed:
        if not run.result.exists():
            schedule.ended(run, failure)
