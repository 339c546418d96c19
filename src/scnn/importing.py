"""Importing large libraries quickly."""

import gc
import importlib
import sys
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """Import a module with the garbage collector off, which would take a third of the time, and more at the exit.

    No object that exists by then is ever collected, so this is for a process's start.
    """
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
