"""Importing the training stack."""

import gc
import importlib
from functools import cache
from types import ModuleType

from scnn.experiment.config.identity import MEASURING_CODE, TRAINING_CODE
from scnn.provenance import package_code


@cache
def import_training_stack() -> ModuleType:
    """Import `scnn.experiment.job`, with the garbage collector off, which would take a third of the time."""
    gc.disable()
    try:
        job = importlib.import_module("scnn.experiment.job")
        # Taken now, so that they describe the code that runs even if its files are edited later.
        package_code(*TRAINING_CODE)
        package_code(*MEASURING_CODE)
        return job
    finally:
        gc.freeze()
        gc.enable()
