"""Statistical convolutional networks. Using this package needs torch alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scnn.canonical.extraction import extract
    from scnn.canonical.form import Canonical
    from scnn.canonical.moments import maximum
    from scnn.errors import UserError
    from scnn.inference.predictor import load
    from scnn.network.convert import convert
    from scnn.network.registry import register_rule

__all__ = ["Canonical", "UserError", "convert", "extract", "load", "maximum", "register_rule"]
_HOMES = {
    "Canonical": "canonical.form",
    "UserError": "errors",
    "convert": "network.convert",
    "extract": "canonical.extraction",
    "load": "inference.predictor",
    "maximum": "canonical.moments",
    "register_rule": "network.registry",
}


def __getattr__(name: str) -> Any:
    """Imported at first use, since a command must set up OpenMP before torch starts it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'scnn' has no attribute {name!r}")
    return getattr(import_module(f"scnn.{_HOMES[name]}"), name)
