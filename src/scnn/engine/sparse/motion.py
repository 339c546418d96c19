"""The snippets' backgrounds and moving cells, in one pass over their pixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scnn.engine.hardware import vector_lanes
from scnn.engine.operations import Kernels
from scnn.engine.sparse.arguments import pack
from scnn.schemes.motion import CELL, Cells, MotionTest


class Motion(NamedTuple):
    """B snippets, with what is known of them before the first layer."""

    frames: Tensor  # uint8 or float32 [B, n, H, W, 3]
    median: Tensor  # [B, H, W, 3]
    total: Tensor  # uint16 [B, H, W, 3]: the frames' sum, if the input has channels of change
    cells: Cells
    is_dense: list[bool]

    def part(self, snippets: slice) -> "Motion":
        """Take some of the snippets, without a copy."""
        cells = Cells(self.cells.fine[snippets], self.cells.coarse[snippets])
        return Motion(
            self.frames[snippets], self.median[snippets], self.total[snippets], cells, self.is_dense[snippets]
        )


def find_motion(frames: Tensor, kernels: Kernels, test: MotionTest, change_gain: int = 0) -> Motion:
    """Look at snippets [B, n, 3, H, W] by kernels/motion_cpu.h. Only uint8 frames can have channels of change."""
    frames = frames.movedim(2, -1).contiguous()
    snippets, span, height, width, colours = frames.shape
    # The first layer reads whole registers, and so a little beyond the last pixel. It must find no NaN there.
    median, total = (
        torch.empty(snippets + 1, height, width, colours, dtype=dtype) for dtype in (frames.dtype, torch.uint16)
    )
    median[-1].view(-1)[: 4 * vector_lanes()] = 0
    rows, columns = math.ceil(height / CELL), math.ceil(width / CELL)
    marks = torch.empty(3, snippets, span, rows, columns, dtype=torch.bool)  # without a margin, fine and coarse
    sizes = {"input_height": height, "input_width": width, "cell_rows": rows, "cell_columns": columns}
    arguments = pack(frames=frames, median=median, total=total, cells=marks, **sizes)
    arguments.threshold, arguments.margin = test

    at_once = min(4 * vector_lanes() // frames.itemsize, 2 ** int(math.log2(colours * width)))
    constants = {"CELL": CELL, "AT_ONCE": at_once, "GAIN": change_gain, "FLOAT_PIXELS": frames.is_floating_point()}
    kernels.kernel("motion_cpu", SPAN=span, **constants)(arguments, snippets, 0)

    cells = Cells(marks[1], marks[2])
    is_dense = cells.is_dense.tolist()
    return Motion(
        frames, median[:-1], total[:-1], cells.with_dense_snippets_filled() if any(is_dense) else cells, is_dense
    )
