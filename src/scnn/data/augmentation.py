"""One random flip, shift, scale and colour change for each snippet."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from scnn.errors import UserError, require_range


@dataclass(frozen=True)
class Augmentation:
    """The `augment.*` keys, as a function of a batch. It stays in 8 bits, which is several times as fast as floats."""

    flip: bool = True
    shift: float = 0.15  # at most this share of the frame
    scale: float = 0.25  # the zoom's logarithm lies within this of zero
    colour: float = 0.2  # the most change in brightness and contrast

    def __post_init__(self) -> None:
        if not isinstance(self.flip, int):
            raise UserError(f"augment.flip must be true or false, not {self.flip!r}")
        for name in ("shift", "scale", "colour"):
            require_range(f"augment.{name}", getattr(self, name), 0, 1)

    def __call__(self, frames: Tensor, boxes: Tensor, seed: int, margin: int = 0) -> tuple[Tensor, Tensor]:
        """Augment uint8 frames [B, n, 3, H, W], and move the boxes that the rows [B, n, ...] start with.

        The pixels of a `margin` that will be cut off are left unset.
        """
        random, count = np.random.default_rng(seed), len(frames)
        zooms = np.exp(self.scale * random.uniform(-1, 1, (count, 1))).repeat(2, 1)  # [B, 2]: across and down
        if self.flip:
            zooms[:, 0] *= random.choice([-1, 1], count)
        shifts = self.shift * random.uniform(-1, 1, (count, 2))

        pixels = np.ascontiguousarray(frames.movedim(2, -1).numpy())
        augmented, (height, width) = np.empty_like(pixels), pixels.shape[2:4]
        inner = augmented[:, :, margin : height - margin, margin : width - margin]
        matrices, tables = _warps(zooms, shifts, (width, height), margin), self._colour_tables(count, random)
        for snippet, outputs, matrix, table in zip(pixels, inner, matrices, tables, strict=True):
            for frame, output in zip(snippet, outputs, strict=True):
                # The border is repeated, since a reflection would show the target twice.
                warped = cv2.warpAffine(frame, matrix, output.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
                cv2.LUT(warped, table, output)
        moved = _moved(boxes.flatten(1, -2), boxes.new_tensor(zooms), boxes.new_tensor(shifts))
        return torch.from_numpy(augmented).movedim(-1, 2), moved.view_as(boxes)

    def _colour_tables(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draw what each of the 256 levels of each colour becomes, as uint8 [B, 1, 256, 3]."""
        contrast, brightness = self.colour * random.uniform(-1, 1, (2, count, 1, 1, 1))
        tint = self.colour / 3 * random.uniform(-1, 1, (count, 1, 1, 3))
        gain = 1 + contrast + tint
        offset = 128 * (1 - gain.mean(-1, keepdims=True) + brightness / 2)
        return (gain * np.arange(256)[:, None] + offset).round().clip(0, 255).astype(np.uint8)


def _warps(zooms: np.ndarray, shifts: np.ndarray, size: tuple[int, int], margin: int) -> np.ndarray:
    """Return the affine matrices [B, 2, 3] that zoom about the frame's centre, shift, and then drop the margin."""
    centre = (np.array(size) - 1) / 2
    offsets = centre * (1 - zooms) + shifts * size - margin
    return np.concatenate([zooms[:, :, None] * np.eye(2), offsets[:, :, None]], 2)


def _moved(rows: Tensor, zooms: Tensor, shifts: Tensor) -> Tensor:
    """Move rows [B, K, D] that start with a box. One whose centre leaves the frame becomes NaN."""
    centres = (rows[..., :2] - 0.5) * zooms[:, None] + 0.5 + shifts[:, None]
    moved = torch.cat([centres, rows[..., 2:4] * zooms.abs()[:, None], rows[..., 4:]], -1)
    return moved.masked_fill(((centres < 0) | (centres > 1)).any(-1, keepdim=True), torch.nan)
