"""Train, test and time one detector; with -m, a sweep. The same command again skips or resumes what it began.

usage: scnn train [key=value ...] [-m] [--config-dir DIR] [--cfg job] [--info]

  backbone=     vgg11, vgg16, resnet18 (default), resnet34, resnet50, mobilenet_v2, or your own YAML file
  task=         box, point or objects; by default it follows from the labels
  scheme=       snippet (default), follow (small targets, moving camera) or stack (fast targets, fixed camera)
  input=        rgb or change; by default change where the camera is fixed
  scnn=         default, moments, paper, fast, cosine, per_frame: presets of the scnn.* keys
  scnn.m=8      sources, from 1 to N - 1; null is the ordinary per-frame network
  scnn.N=16     frames in a snippet
  scnn.rule=    projection (default) or moments, the paper's
  scnn.basis=   ica (default) or cosine
  data=         demo (default, synthetic), videos, dac or uav123; the last three need data.root=FOLDER
  data.split=   auto (whole videos, given ten), time, video, or a list file
  size=         auto (default for real data: the footage's shape), paper, small or demo
  head=         grid (default) or single_cell
  loss.*        the weights coord, fit, conf and iou
  recipe=       crops (default for real data), tuned, demo or paper
  engine=       auto (default), compiled (the device's fast path) or eager
  init=         a checkpoint to convert and tune
  detect_every= run on every k-th frame and interpolate the boxes
  experiment=   table1, table2, ablation, windows, or frontier, which finds the scheme for your footage
  trainer.*     Lightning's arguments, such as trainer.max_epochs=10 or trainer.devices=2
  callbacks.NAME=, logger.NAME=, loss.terms.NAME=, recipe.optimiser=, recipe.schedule=
                each takes {_target_:CLASS,...}; see docs/extending.md
  force=true    train again, even if the run is finished
  seed=0  outputs=outputs  wandb.mode=auto

--cfg, --resolve, --package, --info and --hydra-help are Hydra's own, and train nothing.

example: scnn train backbone=resnet18 scnn.m=8,10,12,14 -m
"""

import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from scnn.cli.arguments import Arguments
from scnn.errors import UserError
from scnn.experiment import overrides as syntax
from scnn.experiment import preflight
from scnn.experiment.composing import Composer, main_folder
from scnn.experiment.imports import import_running
from scnn.experiment.run import Run
from scnn.experiment.schema import flatten
from scnn.experiment.sweep import JobsFailed
from scnn.files import digest
from scnn.publishing import Occupied

SWEEPS_ONLY = ("hydra/sweeper", "hydra/launcher", "hydra.sweep", "hydra.launcher")


def task(config: DictConfig) -> float | None:
    return import_running().execute(config)


def _refuse_what_hydra_would_ignore(given: Sequence[str], config: DictConfig, sweeping: bool) -> None:
    for override in given:
        key = syntax.key_of(override)
        if not sweeping and (syntax.parse(override).is_sweep_override() or key.startswith(SWEEPS_ONLY)):
            raise UserError(f"{override} is for a sweep; add -m to run one")
        if sweeping and key == "hydra.run.dir":
            raise UserError("hydra.run.dir is for a single run; a sweep's is hydra.sweep.dir")
    if config.hydra.job.chdir:
        raise UserError("hydra.job.chdir is not supported: runs share the files under outputs=, by relative paths")
    choices = config.hydra.runtime.choices
    if choices["hydra/sweeper"] != "grid" and (config.sweep.variants or config.sweep.real_data):
        raise UserError(f"hydra/sweeper={choices['hydra/sweeper']} cannot run sweep.variants or sweep.real_data")
    if sweeping and choices["hydra/launcher"] in ("basic", "joblib") and config.trainer.devices != 1:
        raise UserError(f"hydra/launcher={choices['hydra/launcher']} cannot start the processes of trainer.devices")


def _with_hydra(arguments: Arguments, words: list[str], function: Any) -> None:
    """Hydra reads sys.argv. So does Lightning, which must find the real command there to start more processes."""
    typed, sys.argv = sys.argv, [sys.argv[0], *words]

    def single(config: DictConfig) -> None:
        sys.argv = typed
        try:
            function(config)
        except UserError as error:  # Hydra would add a line of its own
            sys.exit(f"error: {error}")

    try:
        with env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(main_folder(arguments.config_dir), "train", "1.3")(function if "-m" in words else single)()
    finally:
        sys.argv = typed


def main(arguments: Arguments) -> None:
    composer, given = Composer.of(arguments.config_dir), arguments.overrides
    for override in given:
        syntax.require_few([override])
    point = list(map(syntax.first_value, given))
    first = composer.compose(point)
    job, choices = composer.job(point), first.hydra.runtime.choices
    sweeping = arguments.multirun or first.hydra.mode == RunMode.MULTIRUN or bool(first.sweep.variants)
    if "${" in job.config.outputs:
        raise UserError(f"outputs={job.config.outputs}: Hydra would expand the ${{ when it names its own folders there")
    if arguments.hydra_flags:
        with composer.plain_errors():
            _with_hydra(arguments, [*map(composer.forced, point), *arguments.hydra_flags], task)
        return
    _refuse_what_hydra_would_ignore(given, first, sweeping)
    if not sweeping or choices["hydra/sweeper"] != "grid":  # the grid checks all its jobs itself
        if job.needs:
            raise UserError(f"init={job.config.init}: there is no earlier variant of that name")
        task_choice = composer.chosen_task(point)
        given = syntax.merged(given, task_choice)
        preflight.check([Run(composer.job(syntax.merged(point, task_choice)))])
    # A search is stored under its overrides' keys, so those get a `+` only where they need one.
    known = flatten(OmegaConf.to_container(composer.compose([])))  # type: ignore[arg-type]
    always = {key for key in known if not key.startswith(("backbone.", "head.", "data.", "loss.", "augment."))}
    words = [item.lstrip("+") if syntax.key_of(item) in always else composer.forced(item) for item in given]
    added = [f"sweep.launch='{uuid.uuid4().hex}'"] if job.config.force or "force" in map(syntax.key_of, given) else []
    group = job.config.wandb.group
    if sweeping and group is None:  # the same command gives the same group, so that a resumed sweep stays in it
        same = sorted(item for item in words if syntax.key_of(item) not in ("force", "sweep.devices", "workers"))
        group = f"{choices.experiment or 'sweep'}-{digest([same, Path(job.config.outputs).resolve()])[:8]}"
        added.append(f"wandb.group={syntax.quoted(group)}")
    if choices["hydra/sweeper"] == "optuna" and "hydra.sweeper.direction" not in map(syntax.key_of, given):
        added.append("hydra.sweeper.direction=maximize")
    failure = None
    try:
        with composer.plain_errors():
            _with_hydra(arguments, [*words, *added, *["-m"] * sweeping], task)
    except JobsFailed as error:
        failure = error
    if sweeping:
        from scnn.experiment.wandb_runs import log_report
        from scnn.report.building import build_report

        outputs = job.config.cache.parent
        try:
            log_report(job.config.wandb, outputs, build_report(outputs), group)
        except Occupied as error:  # the runs are safe, and the tables were printed
            print(f"The report was not written, so run scnn report: {error}")
    if failure is not None:
        raise failure
