"""Statistical convolutional networks. Importing this package needs torch alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scnn.acceleration.accelerated import accelerate
    from scnn.api.compare import compare as compare
    from scnn.api.evaluate import evaluate as evaluate
    from scnn.api.export import export as export
    from scnn.api.load import load
    from scnn.api.train import train as train
    from scnn.canonical.extraction import extract
    from scnn.canonical.form import Canonical
    from scnn.canonical.moments import maximum
    from scnn.errors import UserError
    from scnn.network.convert import convert
    from scnn.network.registry import register_rule
    from scnn.report.results import load_results as load_results

# `from scnn import *` takes only what needs torch alone.
__all__ = ["Canonical", "UserError", "accelerate", "convert", "extract", "load", "maximum", "register_rule"]
_HOMES = {
    "Canonical": "canonical.form",
    "UserError": "errors",
    "accelerate": "acceleration.accelerated",
    "compare": "api.compare",
    "convert": "network.convert",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "extract": "canonical.extraction",
    "load": "api.load",
    "load_results": "report.results",
    "maximum": "canonical.moments",
    "register_rule": "network.registry",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    """Import a name at its first use, so that nothing waits for libraries that it does not need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'scnn' has no attribute {name!r}")
    return getattr(import_module(f"scnn.{_HOMES[name]}"), name)
