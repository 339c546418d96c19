"""Checking a whole grid before its first job: every part, every trainer setting, every dataset."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch

from scnn.canonical.form import Canonical
from scnn.errors import UserError, first_line
from scnn.experiment.imports import import_running
from scnn.experiment.run import Run
from scnn.files import digest
from scnn.model.detector import Detector
from scnn.targets import build


def check(runs: Sequence[Run]) -> None:
    """Their frames are cached too, which finds corrupt images now and builds the cache once."""

    def distinct(key: Callable[[Run], Any]) -> list[Run]:
        return list({digest(key(run)): run for run in runs}.values())

    for run in distinct(lambda run: [run.spec.scheme, run.scheme.span, run.config.augment]):
        build(run.config.augment, "augment")
    for run in distinct(
        lambda run: [asdict(run.spec.changed(m=0, N=0)), run.scheme.rule, run.config.init, run.pretrained]
    ):
        detector = run.detector()
        for network in (detector, *detector.views.values()):
            _try_network(network)

    for run in distinct(lambda run: run.config.data):
        if run.config.data.get("root") is not None:  # synthetic clips are made only once all else has passed
            run.dataset.require("train")

    # These imports take seconds, so they wait until the quick checks have passed.
    import_running()
    from scnn.data.cache import FrameCache
    from scnn.data.progress import console
    from scnn.experiment.trainer import check_settings
    from scnn.training.loss import Loss
    from scnn.training.optimising import Optimising

    for run in distinct(lambda run: [run.spec.task, run.loss, run.optimising]):
        Loss(build(run.spec.task, "task"), **run.loss)
        Optimising(**run.optimising).configure([torch.nn.Parameter(torch.zeros(2, 2))], 100)
    for run in distinct(lambda run: [run.config.trainer, run.config.callbacks, run.config.logger]):
        check_settings(run.trainer, run.config.callbacks, run.config.logger)
    for run in distinct(lambda run: [run.config.data, run.config.init]):
        for note in run.dataset.notes:
            console.print(f"Note: {note}")
    for run in distinct(lambda run: [run.config.data, run.spec.height, run.spec.width]):
        FrameCache(run.dataset.clips, run.spec.height, run.spec.width, run.config.cache)
    for run in distinct(lambda run: [run.config.data, bool(run.scheme.views)]):
        if run.scheme.views:
            FrameCache(run.dataset.clips, None, None, run.config.cache)


def check_same_network(run: Run, parent: Run) -> None:
    shapes = [{name: value.shape for name, value in own.detector().state_dict().items()} for own in (run, parent)]
    if shapes[0] != shapes[1]:
        raise UserError(f"variant {run.config.sweep.variant} cannot start from {run.job.needs}: their networks differ")


def _try_network(detector: Detector) -> None:
    frames = 255 * torch.rand(1, min(2, detector.scheme.span), 3, detector.spec.height, detector.spec.width)
    try:
        with torch.no_grad():
            detector.eval()(frames)
            if isinstance(planes := detector.stages.encode(frames), Canonical):
                detector.statistical.check(planes.mean)
    except RuntimeError as error:
        raise UserError(f"the backbone, scheme and head do not run together: {first_line(error)}") from error
