"""Checking a whole grid before its first job: every network, every trainer setting, every dataset."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from scnn.data.spec import DataSpec
from scnn.detection.detector import Detector
from scnn.errors import UserError
from scnn.experiment.job import Job, Run
from scnn.files import digest


def check(jobs: Sequence[Job]) -> list[Run]:
    """The jobs as runs. Their frames are cached too, which finds corrupt images now and builds the cache once."""
    runs = [Run(job) for job in jobs]
    for run in runs:
        if run.job.needs and parent_of(run, runs) is None:
            raise UserError(f"init={run.config.init}: the sweep has no earlier variant of that name")
    networks = {digest([asdict(replace(r.spec, m=r.spec.m and 1, N=2)), r.config.init, r.pretrained]): r for r in runs}
    for run in networks.values():
        _try_network(run.detector())
        if run.job.needs and (parent := parent_of(run, runs)) is not None and _shapes(parent) != _shapes(run):
            raise UserError(f"variant {run.job.variant} cannot start from {run.job.needs}: their networks differ")

    # These imports take seconds, so they wait until the quick checks have passed.
    from scnn.data.cache import FrameCache
    from scnn.data.progress import console
    from scnn.experiment.trainer import check_settings

    for run in {digest(run.config.trainer): run for run in runs}.values():
        check_settings(run.config.trainer)
    for run in {run.config.data: run for run in runs}.values():
        for note in run.dataset.notes:
            console.print(f"Note: {note}")
    for run in {(run.config.data, run.config.init): run for run in runs}.values():
        if run.start is not None and run.start.run["data_fingerprint"] != run.dataset.fingerprint:
            _refuse_another_split(run.start.run["data"], run.config.data)
            console.print(f"Note: {run.start.path} was trained on other files; they must not hold these test frames")
    for run in {(run.config.data, run.spec.height, run.spec.width): run for run in runs}.values():
        FrameCache(run.dataset.clips, run.spec.height, run.spec.width, run.config.cache)
    return runs


def parent_of(run: Run, runs: Sequence[Run]) -> Run | None:
    earlier = runs[: runs.index(run)]
    return next(
        (other for other in earlier if (other.job.variant, other.job.point) == (run.job.needs, run.job.point)), None
    )


def _refuse_another_split(before: dict[str, Any], data: DataSpec) -> None:
    now = data.portable()
    if before["root"] == now["root"] and (data.synthetic or before["split"] != now["split"]):
        raise UserError(
            f"init was trained on this data with another split (data.split={before['split']}), "
            "so it has seen frames that are now for testing. Use the same data settings"
        )


def _shapes(run: Run) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in run.detector().state_dict().items()}


def _try_network(detector: Detector) -> None:
    with torch.no_grad():
        detector.eval()(torch.zeros(1, 2, 3, detector.spec.height, detector.spec.width))
