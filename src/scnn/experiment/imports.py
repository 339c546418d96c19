"""Importing the training stack, which each job of a sweep has to do."""

import gc
import importlib
from functools import cache
from types import ModuleType


@cache
def import_running() -> ModuleType:
    """A third of its time, and most of a process's exit, is the garbage collector walking the libraries' objects."""
    gc.disable()
    try:
        for name in ("sklearn.decomposition", "scnn.report.figures", "wandb"):
            importlib.import_module(name)
        return importlib.import_module("scnn.experiment.running")
    finally:
        gc.freeze()
        gc.enable()
