"""One job in several processes. The first takes the locks and decides what is trained, and the others follow it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher
from torch import distributed

from scnn.errors import UserError

# The first rank may wait long for another job's pretraining. If it dies, its connections close and end the wait.
LONGEST_WAIT = timedelta(days=7)


def started_by_srun() -> bool:
    """Tell whether this is one of srun's tasks. A batch script has SLURM_NTASKS too, though nothing started those."""
    step = os.environ.get("SLURM_STEP_ID", "")
    in_step = step.isdigit() and int(step) < 2**31  # batch scripts and interactive shells have reserved numbers
    return in_step and int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1")) > 1


def started_from_outside() -> bool:
    """Tell whether srun or torchrun has started this process and the job's other ranks."""
    return started_by_srun() or "LOCAL_RANK" in os.environ


def cluster_plugins(in_cluster: bool) -> list[Any]:
    """Return the plugin that tells Lightning who starts the ranks."""
    if in_cluster and "TORCHELASTIC_RUN_ID" in os.environ:
        return []
    if not (in_cluster and started_by_srun()):
        return [LightningEnvironment()]
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise UserError("under srun, ask for --ntasks-per-node equal to trainer.devices, not for --ntasks")
    return [SLURMEnvironment(auto_requeue=False)]  # requeueing is submitit's, and the run resumes from last.ckpt


class Ranks:
    """A line from the first rank to the others. In a job of one process it leads nowhere."""

    def __init__(self, group: Any = None) -> None:
        self.group = group
        self.is_first = group is None or distributed.get_rank() == 0

    def send(self, message: Any) -> None:
        """Send a value from the first rank to the others."""
        if self.group is not None:
            distributed.broadcast_object_list([message], group=self.group)

    def receive(self) -> Any:
        """Wait for the first rank's next value. It is None once that rank has ended."""
        received = [None]
        with suppress(RuntimeError):  # it reports its failure itself
            distributed.broadcast_object_list(received, group=self.group)
        return received[0]


@contextmanager
def joined(trainer: Trainer) -> Iterator[Ranks]:
    """Start the job's other ranks, unless something else has, and join them for as long as the job lasts."""
    strategy, group = trainer.strategy, None
    # A strategy that spawns its processes does so for each fit, and they run nothing else.
    if trainer.world_size > 1 and isinstance(strategy.launcher, _SubprocessScriptLauncher):
        strategy.launcher.launch(strategy.setup_environment)
        group = distributed.new_group(backend="gloo", timeout=LONGEST_WAIT)
    yield Ranks(group)
    if distributed.is_initialized():
        distributed.destroy_process_group()
