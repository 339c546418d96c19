"""Importing the training stack."""

from functools import cache
from types import ModuleType

from scnn.experiment.config.identity import MEASURING_CODE, TRAINING_CODE
from scnn.importing import import_for_good
from scnn.provenance import package_code


@cache
def import_training_stack() -> ModuleType:
    """Import `scnn.experiment.job`, which brings Lightning and W&B."""
    job = import_for_good("scnn.experiment.job")
    # Taken now, so that they describe the code that runs even if its files are edited later.
    package_code(*TRAINING_CODE)
    package_code(*MEASURING_CODE)
    return job
