"""How frames share the work. Each scheme is a file behind the interface in `base`."""

from scnn.schemes.base import Scheme
from scnn.schemes.snippet import Snippet

__all__ = ["Scheme", "Snippet"]
