"""The slot launcher: each job is a fresh process on the next free device."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import yaml
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from scnn.errors import UserError
from scnn.experiment.config.compose import Composer
from scnn.experiment.config.overrides import escaped
from scnn.experiment.devices import Devices
from scnn.experiment.job_process import PLANNED_JOB, JobProcess
from scnn.experiment.outcome import SHARED_DEVICE, Outcome

POLL_SECONDS = 0.1


class _Job(NamedTuple):
    number: int
    overrides: tuple[str, ...]
    label: str  # the overrides that set it apart from the others
    folder: Path
    device_count: int
    planned: str  # its composed `Job`, as YAML


def launch(
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
    devices: Devices,
    context: HydraContext,
    sweep: DictConfig,
) -> list[JobReturn]:
    """Run the jobs. Those that shared a device are started once more, alone, and then find only their timing to do."""
    common = set.intersection(*map(set, job_overrides)) if len(job_overrides) > 1 else set()
    jobs = []
    for number, overrides in enumerate(job_overrides, first_number):
        config = context.config_loader.load_sweep_config(sweep, list(overrides))
        config.hydra.job.num, config.hydra.job.id = number, str(number)
        label = " ".join(word.lstrip("+") for word in overrides if word not in common and "sweep.label=" not in word)
        folder = Path(config.hydra.sweep.dir, str(config.hydra.sweep.subdir))
        config.hydra.run.dir = escaped(str(folder))
        planned = yaml.safe_dump(asdict(Composer(context.config_loader).job(config, number)))
        jobs.append(_Job(number, tuple(overrides), label, folder, devices.needed_by(config.trainer), planned))
    outcomes = _run_all(jobs, devices, devices.capacity, sweep)
    if devices.capacity > 1:
        untimed = [job for job in jobs if isinstance(outcome := outcomes[job], Outcome) and not outcome.skipped]
        outcomes |= _run_all(untimed, devices, 1, sweep)
    returns = []
    for job in jobs:
        status = JobStatus.COMPLETED if isinstance(outcomes[job], Outcome) else JobStatus.FAILED
        returns.append(JobReturn(list(job.overrides), status=status))
        returns[-1].return_value = outcomes[job]
    return returns


def _run_all(
    jobs: Sequence[_Job], devices: Devices, capacity: int, sweep: DictConfig
) -> dict[_Job, Outcome | UserError]:
    waiting, outcomes = list(jobs), {}
    running: dict[_Job, tuple[JobProcess, list[str]]] = {}
    try:
        while waiting or running:
            while waiting and (taken := devices.take(waiting[0].device_count, capacity)):
                job = waiting.pop(0)
                running[job] = _start(job, taken, devices, capacity, sweep), taken
            time.sleep(POLL_SECONDS)
            for job in [job for job, (process, _) in running.items() if process.has_ended]:
                process, taken = running.pop(job)
                outcome = process.outcome()
                outcomes[job] = UserError("it left no outcome") if outcome is None else outcome
                failure = f" after an error: {outcome}" if isinstance(outcome, UserError) else ""
                print(f"Job {job.number}: left {devices.describe(taken)}{failure}", flush=True)
                devices.give_back(taken)
                time.sleep(POLL_SECONDS)  # another sweep's turn to ask
    finally:
        for process, _ in running.values():
            process.interrupt()
        for process, _ in running.values():
            process.close()
    return outcomes


def _start(job: _Job, taken: list[str], devices: Devices, capacity: int, sweep: DictConfig) -> JobProcess:
    runs_beside_others = len(devices.names) * capacity > 1
    log = Path(sweep.hydra.sweep.dir, f"{job.number}.log") if runs_beside_others else None
    log_note = f", log in {log}" if log else ""
    print(f"Job {job.number} ({job.label}): starts on {devices.describe(taken)}{log_note}", flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_RUN_ID"}
    environment |= devices.environment(taken, capacity) | {PLANNED_JOB: job.planned}
    if capacity > 1:
        environment[SHARED_DEVICE] = "1"
    (config_folder,) = (source.path for source in sweep.hydra.runtime.config_sources if source.provider == "main")
    overrides = [*sweep.hydra.overrides.hydra, *job.overrides]
    return JobProcess(overrides, config_folder, job.folder, environment, log, job.number)
