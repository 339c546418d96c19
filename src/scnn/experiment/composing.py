"""From a command line to the jobs that it asks for."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from scnn.errors import UserError, first_line
from scnn.experiment import overrides as syntax
from scnn.experiment.job import Job
from scnn.experiment.schema import RunConfig, flatten, typed

PACKAGE = Path(__file__).parents[1]
# In a checkout the folder is beside src/. A wheel has it inside the package.
BUILT_IN = next(folder for folder in (PACKAGE / "conf", PACKAGE.parents[1] / "conf") if folder.is_dir())


class Composer:
    """Hydra's composition, with the user's folder ahead of the built-in one."""

    def __init__(self, config_dir: Path | None = None) -> None:
        search_path = create_config_search_path(str(BUILT_IN))
        self.import_paths = [str(Path.cwd())]
        if config_dir is not None:
            if not config_dir.is_dir():
                raise UserError(f"--config-dir {config_dir} is not a folder")
            search_path.prepend("user", f"file://{config_dir.resolve()}")
            self.import_paths.append(str(config_dir.resolve()))
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        setbase("1.3")
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("scnn", search_path)
        self.groups = self.hydra.config_loader.list_groups("")

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        with self._plain_errors():
            return self.hydra.compose_config(
                "train", [self._forced(item) for item in overrides], RunMode.RUN, with_log_configuration=False
            )

    def _forced(self, override: str) -> str:
        """`+` is never needed: the schema, not Hydra, says which keys exist."""
        key = syntax.key_of(override)
        if override.startswith("~") or key.startswith("hydra"):
            return override
        return override.lstrip("+") if key in self.groups else "++" + override.lstrip("+")

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except MissingConfigException as error:
            group, _, name = (error.missing_cfg_file or "").rpartition("/")
            options = self.hydra.config_loader.get_group_options(group, ObjectType.CONFIG)
            raise UserError(
                f"unknown {group or 'config'} {name!r}; choose from {', '.join(options)}, "
                f"or add {group}/{name}.yaml to a --config-dir"
            ) from error
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise UserError(f"a config file is not valid UTF-8 YAML: {' '.join(str(error).split())}") from error
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
            raise UserError(first_line(error) + cause) from error

    def job(self, overrides: Sequence[str], variant: str | None = None, point: str = "") -> Job:
        composed = self.compose(overrides)
        choices = composed.hydra.runtime.choices
        own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        with self._plain_errors():
            values: Any = OmegaConf.to_container(own, resolve=True)
        for group in ("recipe", "size"):  # a user's preset is known by its file's name, even if it extends another
            if isinstance(values.get(group), dict):
                values[group]["name"] = choices[group]
        return Job(typed(RunConfig, values), choices.backbone, variant, point, self.import_paths)

    def jobs(self, given: Sequence[str], multirun: bool) -> tuple[list[Job], DictConfig | None]:
        """The jobs, and for a sweep the config that holds its launcher."""
        first = self.compose([syntax.alternatives(item)[0] for item in given])
        swept = [item for item in given if len(syntax.alternatives(item)) > 1]
        if not multirun and first.hydra.mode != RunMode.MULTIRUN and not first.sweep.variants:
            if swept:
                raise UserError(f"{swept[0]} lists several values; add -m to run them all")
            return [self.job(given)], None
        params: Any = OmegaConf.to_container(first.hydra.sweeper.params or OmegaConf.create())
        own_grid = [f"{key}={value}" for key, value in flatten(params).items()]
        jobs = []
        for point in syntax.grid(syntax.merged(own_grid, given)):
            composed = self.compose(point) if first.sweep.real_data else first
            base = [] if composed.data.name == "demo" else list(composed.sweep.real_data)
            for name, changes in (first.sweep.variants or {None: []}).items():
                if changes is not None:  # null leaves a variant out
                    overrides = syntax.merged(base, point, [syntax.normalised(item) for item in changes])
                    jobs.append(self.job(overrides, name, " ".join(point)))
        return jobs, first
