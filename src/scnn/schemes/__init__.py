"""How frames share the work. Each scheme is a file or a folder behind the interface in `base`."""

from scnn.schemes.base import Scheme
from scnn.schemes.follow.scheme import Follow
from scnn.schemes.mean import Mean
from scnn.schemes.sampling import Sampling
from scnn.schemes.snippet import Snippet
from scnn.schemes.sparse import Sparse
from scnn.schemes.stack import Stack

__all__ = ["Follow", "Mean", "Sampling", "Scheme", "Snippet", "Sparse", "Stack"]
