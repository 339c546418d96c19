"""A sweep from start to end: check, launch, report, and list what failed."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

from omegaconf import DictConfig

from scnn.errors import UserError
from scnn.experiment import preflight
from scnn.experiment.cluster import run_on_cluster
from scnn.experiment.composing import Composer
from scnn.experiment.job import Job
from scnn.experiment.local import run_locally


def run_sweep(jobs: Sequence[Job], composer: Composer, config: DictConfig) -> None:
    if len({job.config.outputs for job in jobs}) != 1:
        raise UserError("a sweep needs at least one job, and one outputs folder for all")
    choices = config.hydra.runtime.choices
    group = f"{choices.experiment or 'sweep'}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    runs = preflight.check([replace(job, group=group) for job in jobs])
    outputs = runs[0].config.cache.parent
    folder = outputs / "sweeps" / group
    local = choices["hydra/launcher"] == "basic"
    schedule = run_locally(runs, folder) if local else run_on_cluster(runs, folder, composer, config)

    from scnn.experiment.tracking import log_report
    from scnn.report.building import build_report

    failed = len(schedule.failures)
    if failed < schedule.total:
        report = build_report(outputs)
        log_report(runs[0].config.wandb, outputs, report, group)
    skipped = max(0, schedule.total - schedule.trained - failed)
    print(f"Sweep of {schedule.total} jobs: {schedule.trained} run, {skipped} already finished, {failed} failed")
    if failed:
        lines = "".join(f"\n  {line}" for line in schedule.failures.values())
        raise UserError(f"{failed} of {schedule.total} jobs failed; the same command tries them again:{lines}")
