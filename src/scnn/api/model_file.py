"""A user's model, as a YAML file describes it."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from scnn.comparison.model import UsersModel
from scnn.errors import UserError, first_line
from scnn.experiment.config.compose import allow_imports
from scnn.network.weights import load_exactly, read_tensors
from scnn.targets import build, resolve_target

FUNCTIONS = ("preprocess", "postprocess")


def _require_own_module(path: Path, target: str) -> None:
    """Refuse to build a model from a namesake of the module that lies beside its file."""
    name = target.partition(".")[0]
    if (
        (beside := path.parent / f"{name}.py").is_file()
        and (found := find_spec(name))
        and found.origin
        and not beside.samefile(found.origin)
    ):
        raise UserError(f"{path} means {beside}, and Python's module {name} is {found.origin}; rename one of them")


def read_model_file(path: Path) -> UsersModel:
    """Build the model that a file names as its `_target_`. Modules are also imported from the file's folder.

    `preprocess` and `postprocess` are import paths, and `weights_file` is a state dict. Other keys are arguments.
    """
    try:
        description: Any = OmegaConf.to_container(OmegaConf.load(path))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from error
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException) as error:
        raise UserError(f"{path} is not a YAML file that describes a model: {first_line(error)}") from error
    if not isinstance(description, dict) or "_target_" not in description:
        raise UserError(f"{path} needs a _target_: the class or function that builds the model")
    allow_imports(path.parent)
    _require_own_module(path, str(description["_target_"]))
    paths = {name: description.pop(name, None) for name in FUNCTIONS}
    functions = {name: resolve_target({"_target_": given}, name) for name, given in paths.items() if given}
    weights_file = description.pop("weights_file", None)
    network = build(description, "model", kind=nn.Module)
    if weights_file is not None:
        weights = path.parent / Path(str(weights_file)).expanduser()
        if not isinstance(state := read_tensors(weights), dict):
            raise UserError(f"{weights} does not hold a state dict")
        load_exactly(network, state, weights)
    return UsersModel(network, **functions)
