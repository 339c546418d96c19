"""A sweep as one SLURM job array, in which a job that is killed fails alone."""

from collections.abc import Sequence
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus

from scnn.errors import UserError

# submitit takes these `hydra.launcher.*` keys as they are, and the others with `slurm_` before them.
GENERAL_KEYS = (
    "name",
    "timeout_min",
    "nodes",
    "tasks_per_node",
    "cpus_per_task",
    "gpus_per_node",
    "mem_gb",
    "stderr_to_stdout",
)


def launch_array(plugin: Any, job_overrides: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
    """Submit the jobs and wait for them all. `plugin` is Hydra's submitit launcher, which runs each on its node."""
    executor, hydra_state = _executor(plugin.params), Singleton.get_state()
    try:
        with executor.batch():
            jobs = [
                executor.submit(plugin, list(overrides), "hydra.sweep.dir", number, str(number), hydra_state)
                for number, overrides in enumerate(job_overrides, first_number)
            ]
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"SLURM refused the jobs: {error}") from error
    for number, (job, overrides) in enumerate(zip(jobs, job_overrides, strict=True), first_number):
        print(f"Job {number} ({' '.join(overrides)}): SLURM job {job.job_id}, log in {job.paths.stdout}", flush=True)
    return [_returned(job, overrides) for job, overrides in zip(jobs, job_overrides, strict=True)]


def _executor(keys: dict[str, Any]) -> submitit.AutoExecutor:
    resources = dict(keys)
    folder, requeues = resources.pop("submitit_folder"), resources.pop("max_num_timeout")
    if cores := resources["cpus_per_task"]:  # in some versions of SLURM, srun does not inherit them from sbatch
        resources["srun_args"] = [f"--cpus-per-task={cores}"]
    try:
        executor = submitit.AutoExecutor(folder, cluster="slurm", slurm_max_num_timeout=requeues)
    except RuntimeError as error:
        raise UserError(f"hydra/launcher=slurm needs a machine that submits to SLURM: {error}") from error
    executor.update_parameters(
        **{key if key in GENERAL_KEYS else f"slurm_{key}": value for key, value in resources.items()}
    )
    return executor


def _returned(job: submitit.Job, overrides: Sequence[str]) -> JobReturn:
    """Wait for a job. Its first task has the outcome, unless the job was killed."""
    try:
        return job.results()[0]
    except submitit.core.utils.UncompletedJobError:
        failure = JobReturn(list(overrides), status=JobStatus.FAILED)
        failure.return_value = UserError(f"SLURM job {job.job_id} ended as {job.state}; see {job.paths.stderr}")
        return failure
