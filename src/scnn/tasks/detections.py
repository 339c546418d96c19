"""What a detector finds, with a name for each field."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's answers. A task fills the fields that it has.

    All fields share their leading dimensions: one for the frames, if there are several, and one for the objects
    or candidates of a frame, if it has several. Indexing and iterating act on those, as they do on a tensor.

    >>> two_frames = Detections(confidence=torch.tensor([0.25, 0.75]), classes=torch.tensor([4, 7]))
    >>> two_frames[1].classes, len(two_frames)
    (tensor(7), 2)
    """

    confidence: Tensor
    boxes: Any = None  # [..., 4]: centre x, centre y, width and height, in fractions of the frame. A point has no size
    classes: Any = None  # counted from 0
    tracks: Any = None  # the same number from frame to frame, however faint the object, and 0 for none
    ids: Any = None  # from 1, given once a track has been visible, and 0 before
    values: Any = None  # [..., D]: whatever else a task predicts

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that are filled, by name."""
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Detections":
        """Apply a function to each field that is filled."""
        return Detections(**{name: function(tensor) for name, tensor in self.tensors().items()})

    def where(self, condition: Tensor, otherwise: "Detections") -> "Detections":
        """Take these detections where a condition on the leading dimensions holds, and the others elsewhere."""
        chosen = {}
        for name, tensor in self.tensors().items():
            mask = condition.view(*condition.shape, *[1] * (tensor.dim() - condition.dim()))
            chosen[name] = tensor.where(mask, getattr(otherwise, name))
        return Detections(**chosen)

    def __getitem__(self, index: Any) -> "Detections":
        return self.map(lambda tensor: tensor[index])

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator["Detections"]:
        columns = [[None] * len(self) if tensor is None else tensor.unbind() for tensor in vars(self).values()]
        return map(Detections, *columns)

    @staticmethod
    def stack(items: Sequence["Detections"]) -> "Detections":
        """Join detections along a new first dimension."""
        return Detections(**{name: torch.stack([getattr(item, name) for item in items]) for name in items[0].tensors()})

    @staticmethod
    def cat(items: Sequence["Detections"]) -> "Detections":
        """Join detections along their first dimension."""
        return Detections(**{name: torch.cat([getattr(item, name) for item in items]) for name in items[0].tensors()})
