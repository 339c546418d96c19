"""Importing the training stack."""

import gc
import importlib
from functools import cache
from types import ModuleType

from scnn.experiment.run import TRAINING_CODE
from scnn.provenance import own_code


@cache
def import_running() -> ModuleType:
    """A third of its time, and most of a process's exit, is the garbage collector walking the libraries' objects."""
    gc.disable()
    try:
        # Not wandb: it makes a folder on import, which the first forked job would delete as it ends.
        importlib.import_module("sklearn.decomposition")
        running = importlib.import_module("scnn.experiment.running")
        # Taken now, so that they describe the code that runs even if its files are edited during a sweep.
        own_code(*TRAINING_CODE)
        own_code(*importlib.import_module("scnn.experiment.result").MEASURING_CODE)
        return running
    finally:
        gc.freeze()
        gc.enable()
