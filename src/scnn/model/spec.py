"""All that is needed to build a detector, in plain values."""

from dataclasses import dataclass, field, replace
from typing import Any

from scnn.errors import UserError, require_choice
from scnn.schemes.base import SAME_WEIGHTS, SNIPPET
from scnn.schemes.sampling import View
from scnn.targets import Description, build, offered


@dataclass(frozen=True)
class DetectorSpec:
    """A detector's parts. `height` and `width` are the input's pixels, and the backbone is cut at `stride`."""

    backbone: Description
    height: int
    width: int
    head: Description = field(default_factory=lambda: {"_target_": "scnn.tasks.box.SingleCellHead"})
    task: Description = field(default_factory=lambda: {"_target_": "scnn.tasks.box.BoxTask"})
    scheme: Description = field(default_factory=lambda: {"_target_": SNIPPET})
    stride: int | None = None
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.25, 0.25, 0.25)

    def __post_init__(self) -> None:
        if len(self.pixel_mean) != 3 or len(self.pixel_std) != 3 or min(self.pixel_std) <= 0:
            raise UserError("backbone.mean and backbone.std take three numbers each, and std must be positive")

    def changed(self, **changes: Any) -> "DetectorSpec":
        """Return a copy with other arguments for the scheme, such as another m."""
        return replace(self, scheme=self.scheme | changes)

    def under(self, name: str) -> "DetectorSpec":
        """Return the same weights' detector under another scheme. `snippet` turns a sparse one into whole frames."""
        require_choice("scheme", name, tuple(SAME_WEIGHTS))
        if (target := SAME_WEIGHTS[name]) == self.scheme["_target_"]:
            return self
        if self.scheme["_target_"] not in SAME_WEIGHTS.values():
            raise UserError(f"scheme={name} takes a per-frame network's weights, and this checkpoint has others")
        snippet_length = {"N": self.scheme["N"]} if "N" in self.scheme else {}
        return replace(self, scheme=offered({"_target_": target}, "scheme", **self.baseline.scheme | snippet_length))

    @property
    def baseline(self) -> "DetectorSpec":
        """The same network on every whole frame, whatever this one's scheme."""
        return replace(self, scheme=build(self.scheme, "scheme").baseline())

    @property
    def trained(self) -> "DetectorSpec":
        """The detector that is trained and validated: the per-frame network, if this one only runs it another way."""
        scheme = build(self.scheme, "scheme")
        return self.baseline if scheme.sampling.is_per_frame and scheme.search() else self

    @property
    def pretraining(self) -> "DetectorSpec":
        """The detector that is trained first, on shuffled frames."""
        return replace(self, scheme=build(self.scheme, "scheme").pretraining())

    def of_view(self, view: View) -> "DetectorSpec":
        """Return the spec of a further network of the scheme."""
        return replace(self, height=view.side, width=view.side, stride=view.stride, scheme=view.scheme)
