"""Which places of a feature map are computed, and in which rows of its table.

A table holds every place of each snippet's background, each followed by the moving places of that snippet's frames.
A frame's other places share the background's rows. All maps of one size have the same rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from scnn.engine.operations import Kernels, channels_last
from scnn.engine.sparse.arguments import pack
from scnn.engine.sparse.table import Table, has_rows, materialise
from scnn.engine.windows import Size, SquareWindow
from scnn.schemes.motion import Cells

ROUND = 24  # a table's count of rows is a multiple of this, and so of the rows that a kernel takes at once


class Rows(NamedTuple):
    """The rows of all maps of one size."""

    row_index: Tensor  # [images, H, W]: each place's row
    places: Tensor  # [R]: each row's place, counted through all images


class Layout:
    """The rows and their neighbours for one batch of snippets. Each is listed when it is first needed."""

    def __init__(self, cells: Cells, kernels: Kernels) -> None:
        self.cells, self.kernels = cells, kernels
        self.images = len(cells.fine) * (1 + cells.fine.shape[1])
        self._rows: dict[Size, Rows] = {}
        self._neighbours: dict[tuple[SquareWindow, Size, Size, bool], Tensor] = {}

    def rows(self, size: Size) -> Rows:
        """Return the rows of the maps of this height and width."""
        if size not in self._rows:
            (height, width), cells = size, self.cells.for_height(size[0])
            _, span, cell_rows, cell_columns = cells.shape
            index = torch.empty(self.images, height, width, dtype=torch.int32)
            places, count = index.new_empty(index.numel() + ROUND), index.new_empty(())
            sizes = {"height": height, "width": width, "cell_rows": cell_rows, "cell_columns": cell_columns}
            arguments = pack(cells=cells, index=index, places=places, output=count, span=span, **sizes)
            self.kernels.kernel("places_cpu", ROUND=ROUND)(arguments, self.images, 0)
            self._rows[size] = Rows(index, places[: int(count)])
        return self._rows[size]

    def table_of(self, maps: Tensor) -> Tensor:
        """Keep those places of whole maps that have rows. What is no map for each image is returned as it is."""
        if has_rows(maps) or maps.shape[:-3] != (self.images,):
            return maps
        row_index, places = self.rows((maps.shape[2], maps.shape[3]))
        return Table.of(_rows_of(maps).index_select(0, places), row_index)

    def reading(self, maps: Tensor, window: SquareWindow, output_size: Size) -> tuple[Tensor, Tensor]:
        """Return the rows of a table or of whole maps, and those [taps, R] that each output row reads."""
        size = (maps.shape[2], maps.shape[3])
        if has_rows(maps):
            rows, index = maps.rows, maps.row_index
        else:
            rows = _rows_of(maps)
            index = torch.arange(len(rows), dtype=torch.int32)
        if (key := (window, size, output_size, has_rows(maps))) not in self._neighbours:
            self._neighbours[key] = self._list_neighbours(index, size, window, output_size)
        return rows, self._neighbours[key]

    def _list_neighbours(self, index: Tensor, size: Size, window: SquareWindow, output_size: Size) -> Tensor:
        places = self.rows(output_size).places
        neighbours = places.new_empty(window.side**2, len(places))
        arguments = pack(index=index, places=places, neighbours=neighbours, rows=len(places))
        (arguments.input_height, arguments.input_width), (arguments.height, arguments.width) = size, output_size
        self.kernels.kernel("neighbours_cpu", **window.constants)(arguments, 0, 0)
        return neighbours


def _rows_of(maps: Tensor) -> Tensor:
    """Return a row [images * H * W, C, 1, 1] for every place."""
    return channels_last(materialise(maps)).movedim(1, -1).reshape(-1, maps.shape[1], 1, 1)
