"""The third part of a scheme, its pipeline, and the scheme as a whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from scnn.errors import UserError
from scnn.schemes.encoder import Encoder
from scnn.schemes.sampling import Sampling, View
from scnn.schemes.streaming import FrameLike, Passes, in_snippets
from scnn.targets import Description
from scnn.tasks.detections import Detections

SNIPPET = "scnn.schemes.Snippet"
SAME_WEIGHTS = {"snippet": SNIPPET, "sparse": "scnn.schemes.Sparse"}  # each of these runs the other's checkpoints


class Multiplications(NamedTuple):
    """The arithmetic of one pass through a backbone."""

    total: float
    per_input_channel: float  # of its first convolution
    views: Mapping[str, float]  # those of each view's backbone, for one frame
    by_stride: Mapping[int, int]  # the total, split by the stride of each convolution's output


class Search(NamedTuple):
    """Values for a scheme's arguments, among which validation chooses once the weights are trained."""

    ladders: list[list[dict[str, Any]]]  # along each, the arguments do less work and risk more
    tolerance: float  # the points that they may lose against the per-frame network


class Pipeline:
    """How a stream of frames goes through a scheme's networks. As it stands, one snippet follows the other."""

    span: int
    ceiling = 1.0  # the most that arithmetic allows as a speed-up over the per-frame network
    candidates = 0  # if not 0, `stream` gets so many boxes for each frame, in place of one detection
    views: Mapping[str, View] = {}

    @property
    def depends_on_footage(self) -> bool:
        """Whether its speed does, so that it must be timed on the frames that are scored."""
        return bool(self.views)

    @property
    def context(self) -> int:
        """The adjacent frames that a clip must have for the scheme to run as it says."""
        return self.span

    @property
    def latency(self) -> int:
        """The most later frames that a frame's detections wait for."""
        return self.span - 1

    def stream(self, frames: Iterable[FrameLike], passes: Passes) -> Iterator[tuple[FrameLike, Detections]]:
        """Yield each frame with its detections, in order."""
        return in_snippets(frames, passes, self.span)

    def ceiling_for(self, count: Callable[[], Multiplications]) -> float:
        """Return the ceiling. A scheme whose ceiling depends on the backbone calls `count` to learn its arithmetic."""
        return self.ceiling

    def count_work(self, planes: Any) -> Counter[str]:
        """Count the work that some encoded snippets take, if that depends on what they show."""
        return Counter()

    def describe_work(self, work: Counter[str], multiplications: Multiplications) -> dict[str, float]:
        """Turn the sum of such counts into fields of result.json. A `ceiling` among them is that on this footage."""
        return {}


class Scheme(Encoder, Pipeline):
    """How frames share the work: an encoder, a pipeline, and the sampling that trains them.

    As it stands it is the per-frame network, so a subclass overrides only what differs.
    """

    unused_arguments: tuple[str, ...] = ()  # those that the others leave without effect on its training

    @property
    def sampling(self) -> Sampling:
        """What the sampler draws for it."""
        return Sampling(example_frames=self.span)

    @property
    def is_baseline(self) -> bool:
        """Whether it is the per-frame network on whole frames."""
        return self.sampling.is_per_frame and not self.depends_on_footage

    def baseline(self) -> Description:
        """Describe the scheme that runs the same network on every whole frame. Speed-ups are measured over it."""
        if self.input == "rgb":
            return {"_target_": SNIPPET, "m": None}
        return {"_target_": SNIPPET, "m": None, "N": self.span, "input": self.input}

    def pretraining(self) -> Description:
        """Describe the scheme that is trained first, on shuffled frames, and whose weights this one takes over."""
        return self.baseline()

    def search(self) -> Search | None:
        """Return the values to try for its arguments once the weights are trained, if validation has any to choose."""
        return None

    def shortened(self, span: int) -> dict[str, Any]:
        """Return the arguments that must change for clips which have only `span` frames."""
        raise UserError(f"the scheme takes {self.context} frames at a time, and these clips give only {span}")

    def describe(self) -> dict[str, Any]:
        """Return its fields in result.json."""
        return {"m": self.m, "N": self.span, "rule": self.rule, "norm": self.norm, "input": self.input}
