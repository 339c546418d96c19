"""A sweep through a Hydra launcher plugin, such as submitit's for SLURM."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from scnn.errors import UserError, first_line
from scnn.experiment.composing import Composer
from scnn.experiment.job import Run
from scnn.experiment.overrides import quoted
from scnn.experiment.processes import Worker, failure_of, write_order
from scnn.experiment.schedule import Schedule
from scnn.files import digest, write_text


def _on_the_node(config: DictConfig) -> None:
    """A child process does the work, so that even its hard crash comes back as one job's failure."""
    worker = Worker(Path(config.order), {})
    worker.process.wait()
    if failure := worker.close():
        write_text(worker.order.with_suffix(".error"), failure)
        raise RuntimeError(failure)


def run_on_cluster(runs: Sequence[Run], folder: Path, composer: Composer, config: DictConfig) -> Schedule:
    """Jobs go in waves: first those that start from nothing, then those that start from them."""
    if len({digest([run.config.trainer[key] for key in ("devices", "num_nodes")]) for run in runs}) > 1:
        raise UserError("the jobs of a cluster sweep must share trainer.devices and trainer.num_nodes")
    folder = folder.resolve()
    OmegaConf.set_readonly(config.hydra, False)
    config.hydra.sweep.dir = str(folder)
    config.hydra.overrides.hydra = [f"hydra.sweep.dir={quoted(str(folder))}"]
    context = HydraContext(composer.hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, _on_the_node, config)
    schedule, launched = Schedule(runs), 0
    while True:
        schedule.advance()
        wave, schedule.ready = schedule.ready, []
        if not wave:
            return schedule
        orders = [write_order(folder / f"{run.folder.name}.json", "run", [run.job]) for run in wave]
        print(f"Submitting {len(wave)} jobs; their logs are under {folder}", flush=True)
        reason = "it left no result"
        try:
            launcher.launch([[f"+order={quoted(str(order))}"] for order in orders], launched)
        except KeyboardInterrupt:
            _cancel(folder)
            raise
        except Exception as error:  # the plugin stops waiting at the first job that the cluster itself ends
            reason = f"{first_line(error)}; jobs still queued go on, and the same command collects them"
        launched += len(wave)
        for run, order in zip(wave, orders, strict=True):
            schedule.ended(run, failure_of(order, reason))


def _cancel(folder: Path) -> None:
    jobs = [script.name.removesuffix("_submission.sh") for script in folder.rglob("*_submission.sh")]
    if jobs and shutil.which("scancel"):
        subprocess.run(["scancel", *jobs], check=False)
