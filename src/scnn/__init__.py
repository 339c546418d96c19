"""Statistical convolutional networks. Importing this package needs torch alone."""

from scnn.canonical.extraction import extract
from scnn.canonical.form import Canonical
from scnn.canonical.moments import maximum
from scnn.errors import UserError
from scnn.inference.predictor import load
from scnn.network.convert import convert
from scnn.network.registry import register_rule

__all__ = ["Canonical", "UserError", "convert", "extract", "load", "maximum", "register_rule"]
