"""From overrides to a job, by Hydra's composition."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from scnn.errors import UserError, first_line
from scnn.experiment.config.facts import trains_on_gpu
from scnn.experiment.config.overrides import key_of
from scnn.experiment.config.schema import Job, RunConfig, Scnn, typed

PACKAGE = Path(__file__).parents[2]
# In a checkout the folder is beside src/. A wheel has it inside the package.
BUILT_IN = next(folder for folder in (PACKAGE / "conf", PACKAGE.parents[1] / "conf") if folder.is_dir())
NAMED_GROUPS = ("backbone", "head", "task", "scheme", "augment", "recipe", "size", "data")
CHOSEN_GROUPS = (*NAMED_GROUPS, "scnn", "loss", "callbacks", "logger", "experiment")  # the others are the user's own
PLAIN_KEYS = [key.name for key in fields(RunConfig) if key.name not in CHOSEN_GROUPS]
FileSource: Any = next(kind for kind in Plugins.instance().discover(ConfigSource) if kind.scheme() == "file")  # type: ignore[attr-defined]


class ConfigFolder(FileSource):
    """A folder of configs. Hydra would take each folder in it for a group, even `outputs/` beside the key `outputs`."""

    @staticmethod
    def scheme() -> str:
        """Return its prefix in Hydra's search path."""
        return "folder"

    def is_group(self, config_path: str) -> bool:
        """Tell whether a key chooses among the files of a folder."""
        return config_path not in PLAIN_KEYS and super().is_group(config_path)


class BuiltInConfigs(SearchPathPlugin):
    """The user's folder is Hydra's main one, so that its files come before these."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        """Read the main folder as a `ConfigFolder`, and add the built-in one after it."""
        for entry in search_path.get_path():
            if entry.provider == "main" and Path(folder := entry.path.removeprefix("file://")).is_dir():
                entry.path = f"{ConfigFolder.scheme()}://{folder}"
        search_path.append("scnn", f"file://{BUILT_IN}")


def allow_imports(*folders: str | Path | None) -> None:
    """Let a user's `_target_` be imported from the working folder, and from these."""
    paths = [str(Path(folder).resolve()) for folder in (".", *folders) if folder and Path(folder) != BUILT_IN]
    sys.path.extend(path for path in paths if path not in sys.path)


def _by_device(on_cpu: Any, on_gpu: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${by_device:ON_CPU,ON_GPU}` in a config file."""
    return on_gpu if trains_on_gpu(_root_.trainer.accelerator) else on_cpu


def main_folder(config_dir: Path | None) -> str:
    """Set Hydra up for a `--config-dir`, and return the folder that it must search first."""
    if config_dir is not None and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder")
    OmegaConf.register_new_resolver("by_device", _by_device, replace=True)
    Plugins.instance().register(ConfigFolder)
    Plugins.instance().register(BuiltInConfigs)
    allow_imports(config_dir)
    return str((config_dir or BUILT_IN).resolve())


def job_of(config: DictConfig) -> Job:
    """Check a composed config, and return its job. `HydraConfig` must hold the same composition."""
    hydra = HydraConfig.get()
    allow_imports(*(source.path for source in hydra.runtime.config_sources if source.schema in ("file", "folder")))
    keys = [str(key) for key in config if key != "hydra"]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True)
    values["scnn"] = vars(typed(Scnn, values["scnn"], "scnn."))
    names = {group: str(hydra.runtime.choices[group]) for group in NAMED_GROUPS}
    for group in NAMED_GROUPS:  # a part is known by its file's name, unless the command line replaces its target
        if f"{group}._target_" in map(key_of, hydra.overrides.task):
            names[group] = str(values[group]["_target_"]).rpartition(".")[2]
    return Job(typed(RunConfig, values), names)


class Composer:
    """Composes configs from the built-in files and the user's, with plain messages for mistakes."""

    def __init__(self, loader: ConfigLoader) -> None:
        self.loader = loader
        self.groups = loader.list_groups("")

    @classmethod
    def of(cls, config_dir: Path | None = None) -> "Composer":
        """Make the composer for a `--config-dir`."""
        with initialize_config_dir(main_folder(config_dir), "train", version_base="1.3"):
            return cls(GlobalHydra.instance().config_loader())

    def forced(self, override: str) -> str:
        """Give an override the `+` that Hydra wants. Users need none, since we check which keys exist."""
        key, plain = key_of(override), override.lstrip("+")
        if override.startswith("~") or key.startswith("hydra"):
            return override
        if override.partition("=")[2].startswith("{") or key not in (*self.groups, *CHOSEN_GROUPS):
            return f"++{plain}"
        return plain if key in CHOSEN_GROUPS else f"+{plain}"

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return Hydra's whole config for these overrides."""
        with self.plain_errors():
            config = self.loader.load_configuration("train", list(map(self.forced, overrides)), RunMode.RUN)
            choices = config.hydra.runtime.choices
            for group in ("loss", "callbacks", "logger"):  # Hydra passes over a mistyped choice in an optional group
                if choices[group] not in (None, choices.head, *self.loader.get_group_options(group)):
                    raise MissingConfigException("", f"{group}/{choices[group]}")
        return config

    def job(self, overrides: Sequence[str] | DictConfig, number: int = 0) -> Job:
        """Return the job of some overrides, or of their composed config, as it will be once Hydra runs it."""
        config = overrides if isinstance(overrides, DictConfig) else self.compose(overrides)
        before = HydraConfig.instance().cfg
        try:
            with self.plain_errors():
                config.hydra.job.num, config.hydra.job.id = number, str(number)
                config.hydra.runtime.output_dir = "${hydra.run.dir}"
                HydraConfig.instance().set_config(config)
                return job_of(config)
        finally:
            HydraConfig.instance().cfg = before

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turn the errors of Hydra, OmegaConf and YAML into one line each."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = (error.missing_cfg_file or "").rpartition("/")
            raise UserError(
                f"unknown {group or 'config'} {name!r}; choose from {', '.join(self.loader.get_group_options(group))}, "
                f"or add {group}/{name}.yaml to a --config-dir"
            ) from error
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise UserError(f"a config file is not valid UTF-8 YAML: {' '.join(str(error).split())}") from error
        except (HydraException, OmegaConfBaseException) as error:
            cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
            raise UserError(first_line(error) + cause) from error
