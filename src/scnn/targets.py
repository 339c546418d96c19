"""Parts from their descriptions: a `_target_` and that target's arguments. Hydra's convention, without Hydra."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from scnn.errors import UserError, first_line

Description = dict[str, Any]

HYDRA_KEYS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")
# Whole names only: a prefix would let `torchvision.models.resnet.torch.load` through.
BUILT_IN_PARTS = re.compile(r"scnn\.(network\.backbones|tasks\.\w+|schemes)")
# Listed here, since importing their module to ask it would cost every prediction a second.
BUILT_IN_DATASETS = re.compile(r"scnn\.data\.sources\.(dac|demo|sky|uav123|videos)")
DEMO = "scnn.data.sources.demo"
UNTRUSTED = "untrusted "  # no import path has a space
TORCH_PARTS = {"torch.nn": "Module", "torch.optim": "Optimizer", "torch.optim.lr_scheduler": "LRScheduler"}
# timm's other arguments can name files, addresses and code to load.
TIMM_ARGUMENTS = {"_target_", "model_name", "pretrained", "features_only", "out_indices", "output_stride"}
TIMM_ARGUMENTS |= {"num_classes", "global_pool", "drop_rate", "drop_path_rate"}


def resolve_target(description: Any, part: str) -> Any:
    """Import the class or function that a description names."""
    if not isinstance(description, Mapping) or "_target_" not in description:
        raise UserError(f"{part} needs a _target_: the class or function that builds it")
    if (name := str(description["_target_"])).startswith(UNTRUSTED):
        raise UserError(
            f"the checkpoint calls {name.removeprefix(UNTRUSTED)!r}, which is not a known constructor with safe "
            "arguments. If you trust the checkpoint, pass trust=true (trust=True to scnn.load)"
        )
    try:
        return pkgutil.resolve_name(description["_target_"])
    except Exception as error:
        raise UserError(
            f"cannot import {part}._target_={description['_target_']}: {first_line(error)}. Put its module in the "
            "working folder, in --config-dir or on PYTHONPATH; torchvision and timm come with the 'zoo' extra"
        ) from error


def parameters_of(description: Description, part: str) -> set[str]:
    """Name the parameters of a description's target, with those that a class hands on to its base by `**kwargs`."""
    target, names = resolve_target(description, part), set[str]()
    functions = [target]
    if inspect.isclass(target):
        functions = [vars(kind)["__init__"] for kind in target.__mro__[:-1] if "__init__" in vars(kind)]
    for function in functions:
        parameters = inspect.signature(function).parameters
        names |= set(parameters)
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names


def offered(description: Description, part: str, **values: Any) -> Description:
    """Add to a description those of the values that its target takes, unless it sets them itself."""
    names = parameters_of(description, part)
    return {name: value for name, value in values.items() if name in names} | description


def build(description: Any, part: str, *args: Any, kind: type = object) -> Any:
    """Call the target with `args` and then its own arguments. `part` is its key in the config, for messages."""
    target = resolve_target(description, part)
    args += tuple(argument(description.get("_args_", []), part))
    kwargs = {key: argument(value, f"{part}.{key}") for key, value in description.items() if key not in HYDRA_KEYS}
    try:
        built = partial(target, *args, **kwargs) if description.get("_partial_") else target(*args, **kwargs)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"cannot build {part} with {description['_target_']}: {first_line(error)}") from error
    if not isinstance(built, kind):
        wanted = f"{kind.__module__}.{kind.__name__}"
        raise UserError(f"{part}._target_={description['_target_']} gave a {type(built).__name__}, not a {wanted}")
    return built


def argument(value: Any, part: str) -> Any:
    """Return the value with each description in it built."""
    if isinstance(value, list | tuple):
        return [argument(item, part) for item in value]
    if not isinstance(value, Mapping):
        return value
    return build(value, part) if "_target_" in value else {key: argument(item, part) for key, item in value.items()}


def foreign_parts(value: Any) -> Iterator[Description]:
    """Yield the descriptions, at any depth, that name neither a part of scnn nor one of a supported library."""
    if isinstance(value, dict):
        if "_target_" in value and not _is_supported(value):
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from foreign_parts(item)


def disarm(contents: Any) -> None:
    """Rename each foreign target in place, so that building it is an error that asks for `trust=true`.

    A file from elsewhere must not choose what code runs. Parts that nobody builds, such as the loss during a
    prediction, are no reason to refuse the file.
    """
    for description in foreign_parts(contents):
        description["_target_"] = UNTRUSTED + str(description["_target_"]).removeprefix(UNTRUSTED)


def _is_supported(description: Mapping[str, Any]) -> bool:
    module, _, name = str(description["_target_"]).rpartition(".")
    if BUILT_IN_DATASETS.fullmatch(f"{module}.{name}"):
        return True
    if BUILT_IN_PARTS.fullmatch(module):
        return name in getattr(_library(module), "__all__", ())
    if module in TORCH_PARTS:
        kind = getattr(_library(module), name, None)
        return isinstance(kind, type) and issubclass(kind, getattr(_library(module), TORCH_PARTS[module]))
    if module == "torchvision.models":
        return name in _library(module).list_models() and "_args_" not in description
    if (module, name) == ("timm", "create_model"):
        return set(description) <= TIMM_ARGUMENTS and not set(":/") & set(str(description.get("model_name")))
    return False


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        raise UserError(f"cannot import {name}: {first_line(error)}. torchvision is in the 'zoo' extra") from error
