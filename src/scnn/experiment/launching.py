"""The slot launcher: each job a fresh process on the next free device."""

import time
from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus, configure_log
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from scnn.experiment.devices import Devices
from scnn.experiment.processes import SHARED_DEVICE, Worker

POLL_SECONDS = 0.1


def launch(
    jobs: Sequence[Sequence[str]],
    first: int,
    devices: Devices,
    context: HydraContext,
    task: TaskFunction,
    sweep: DictConfig,
) -> list[JobReturn]:
    """Jobs that shared a device are started once more, alone, and then find only their timing left to do."""
    configure_log(sweep.hydra.hydra_logging, sweep.hydra.verbose)
    folder, configs = Path(sweep.hydra.sweep.dir), {}
    for number, overrides in enumerate(jobs, first):
        configs[number] = config = context.config_loader.load_sweep_config(sweep, list(overrides))
        config.hydra.job.num, config.hydra.job.id = number, str(number)
        devices.needed_by(config.trainer)

    def run_all(waiting: list[int], capacity: int) -> dict[int, JobReturn]:
        active: dict[Worker, tuple[int, list[str]]] = {}
        idle: dict[Worker, list[str]] = {}
        returned, logged = {}, len(devices.names) * capacity > 1
        try:
            while waiting or active:
                while waiting and (taken := devices.take(devices.needed_by(configs[waiting[0]].trainer), capacity)):
                    number = waiting.pop(0)
                    words = " ".join(word.lstrip("+") for word in jobs[number - first] if word not in common)
                    log = f", log in {folder / f'{number}.log'}" * logged
                    print(f"Job {number} ({words}): starts on {devices.describe(taken)}{log}", flush=True)
                    environment = devices.environment(taken, capacity) | ({SHARED_DEVICE: "1"} if capacity > 1 else {})
                    worker = next((own for own in idle if idle[own] == taken), None) or Worker(folder, environment)
                    idle.pop(worker, None)
                    active[worker] = number, taken
                    worker.start(number, (configs[number], context, task), logged)
                time.sleep(POLL_SECONDS)
                for worker in [worker for worker in active if not worker.running]:
                    number, taken = active.pop(worker)
                    returned[number], idle[worker] = worker.result(), taken
                    returned[number].overrides = list(jobs[number - first])
                    if returned[number].status == JobStatus.FAILED:  # it may have left processes behind
                        worker.close()
                        del idle[worker]
                    print(f"Job {number}: left {devices.describe(taken)}", flush=True)
                    devices.give_back(taken)
                    time.sleep(POLL_SECONDS)  # another sweep's turn to ask
        finally:
            for worker in active:
                worker.interrupt()
            for worker in (*active, *idle):
                worker.close()
        return returned

    common = set.intersection(*map(set, jobs)) if len(jobs) > 1 else set()
    returned = run_all(list(configs), devices.capacity)
    if devices.capacity > 1:
        done = [number for number, own in returned.items() if own.status == JobStatus.COMPLETED]
        returned |= run_all(sorted(number for number in done if not returned[number].return_value.skipped), 1)
    return [returned[number] for number in configs]
