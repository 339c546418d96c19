"""scnn's Hydra plugins. Every Hydra program imports this file, so scnn itself is imported only when they run."""

from collections.abc import Sequence
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from typing_extensions import override


class SlotLauncher(Launcher):
    """Each job is a fresh process on the next free device."""

    def __init__(self, devices: Sequence[int] | None, jobs_per_device: int, accelerator: str, locks: str) -> None:
        self.slots = (devices, jobs_per_device, accelerator, locks)

    @override
    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra = (hydra_context, config)

    @override
    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from scnn.experiment.devices import Devices
        from scnn.experiment.launcher import launch

        return launch(job_overrides, initial_job_idx, Devices(*self.slots), *self.hydra)


class SlurmArrayLauncher(Launcher):
    """Hydra's submitit launcher with its keys, except that each job's failure is its own."""

    def __init__(self, **keys: Any) -> None:
        from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher

        self.plugin = SlurmLauncher(**keys)

    @override
    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.plugin.setup(hydra_context=hydra_context, task_function=task_function, config=config)

    @override
    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from scnn.experiment.cluster import launch_array

        return launch_array(self.plugin, job_overrides, initial_job_idx)


class GridSweeper(Sweeper):
    """Hydra's basic grid, with `sweep.variants`, and with every job checked before the first."""

    def __init__(self, params: Any) -> None:
        """`params` is read from the config, with the rest of the sweep."""

    @override
    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    @override
    def sweep(self, arguments: list[str]) -> None:
        from scnn.experiment.config.compose import Composer
        from scnn.experiment.sweep import plan, run_sweep

        assert self.hydra_context is not None and self.config is not None and self.launcher is not None
        run_sweep(plan(Composer(self.hydra_context.config_loader), self.config, arguments), self.launcher, self.config)
