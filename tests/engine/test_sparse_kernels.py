"""The sparse kernels give what the plain reference gives."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import moving_squares, relative_error, sparse_detector
from torch.nn import functional as F

from scnn.engine.engine import Engine
from scnn.engine.hardware import has_bfloat16
from scnn.engine.operations import Kernels
from scnn.engine.sparse.layout import Layout
from scnn.engine.sparse.motion import find_motion
from scnn.engine.sparse.table import Table, has_rows, materialise
from scnn.schemes.motion import Cells, MotionTest, median_of, moving_cells

CPU = torch.device("cpu")


def raw_outputs(detector, frames, cache, precision="float32"):
    pipeline = Engine("kernels", CPU, precision, cache).pipeline(detector)
    with torch.no_grad():
        return [stages.raw(stages.encode(frames)) for stages in (pipeline, detector.stages)]


@pytest.mark.parametrize(
    "backbone,settings",
    [
        ("resnet18", {"margin": 2, "stride": 8}),
        ("resnet18", {"input": "change", "head": "point.PointHead"}),
        ("vgg11", {"head": "box.SingleCellHead"}),
        ("mobilenet_v2", {}),
        ("networks.Awkward", {"stride": None, "margin": 0}),
    ],
)
def test_the_kernels_equal_the_reference(backbone, settings, cache):
    detector, frames = sparse_detector(backbone, **settings), moving_squares(4, 5, 78, 94)
    frames[2] = torch.randint(256, frames[2].shape)
    assert detector.stages.encode(frames).cells.is_dense.tolist() == [False, False, True, False]
    fast, reference = raw_outputs(detector, frames, cache)
    assert relative_error(fast, reference) < 1e-4
    whole_frames = detector.variant(detector.spec.baseline).stages
    assert relative_error(reference, whole_frames.raw(whole_frames.encode(frames))) > 1e-3


@pytest.mark.skipif(not has_bfloat16(CPU), reason="this processor has no bfloat16")
def test_bfloat16_differs_only_by_rounding(cache):
    detector = sparse_detector("resnet18", input="change", stride=4)
    assert relative_error(*raw_outputs(detector, moving_squares(2, 5, 78, 94), cache, "bfloat16")) < 0.05


def test_with_every_cell_moving_the_kernels_equal_the_dense_network(cache, monkeypatch):
    monkeypatch.setattr("scnn.schemes.motion.DENSE_SHARE", 1.0)
    detector, frames = sparse_detector("resnet18", threshold=-1), moving_squares(1, 5, 78, 94)
    whole_frames = detector.variant(detector.spec.baseline).stages
    dense = whole_frames.raw(whole_frames.encode(frames))
    assert all(relative_error(raw, dense) < 1e-4 for raw in raw_outputs(detector, frames, cache))


@given(st.sampled_from([2, 5, 16]), st.integers(1, 30), st.integers(22, 50), st.integers(-1, 60), st.integers(0, 3))
def test_the_moving_cells_are_the_references(cache, span, height, width, threshold, margin):
    frames = torch.randint(200, (2, 1, 3, height, width)).repeat(1, span, 1, 1, 1)
    frames = (frames + torch.randint(56, frames.shape) * (torch.rand(frames.shape) < 0.002)).byte()
    test, kernels = MotionTest(threshold, margin), Kernels(1, 0, False, CPU, torch.float32, cache)
    motion = find_motion(frames, kernels, test, change_gain=3)
    cells = moving_cells(frames, median_of(frames), test).with_dense_snippets_filled()
    assert all(map(torch.equal, motion.cells, cells))
    assert torch.equal(motion.median.movedim(-1, 1), median_of(frames)[:, 0])
    assert torch.equal(motion.total.long().movedim(-1, 1), frames.sum(1))


@given(st.integers(1, 20), st.integers(1, 20))
def test_a_place_has_its_own_row_if_it_overlaps_a_moving_cell(cache, height, width):
    cells = torch.rand(2, 3, 5, 7) < 0.2
    row_index, places = Layout(Cells(cells, cells), Kernels(1, 0, False, CPU, torch.float32, cache)).rows(
        (height, width)
    )
    by_snippet = row_index.unflatten(0, (2, -1))
    moves = F.adaptive_max_pool2d(cells.float(), (height, width)).bool()
    assert torch.equal(by_snippet[:, 1:] != by_snippet[:, :1], moves)
    assert torch.equal(row_index.flatten()[places].unique(), row_index.unique())


@pytest.mark.parametrize(
    "function,keeps_rows",
    [
        (lambda maps: (maps.relu() + maps) * 2, True),
        (lambda maps: maps * torch.arange(4.0).view(1, 4, 1, 1), True),
        (lambda maps: F.batch_norm(maps, torch.ones(4), torch.ones(4)), True),
        (lambda maps: maps * torch.arange(4.0), False),
        (lambda maps: maps * torch.arange(8.0).view(2, 4, 1, 1), False),
        (lambda maps: F.batch_norm(maps, None, None, training=True), False),
        (lambda maps: torch.cat([maps, maps], 2), False),
        (lambda maps: (maps[:, 0].zero_(), maps.relu())[1], False),
        (lambda maps: maps.mT, False),
        (lambda maps: maps.contiguous().view(2, -1), False),
    ],
)
def test_a_table_behaves_as_its_maps(function, keeps_rows):
    rows, row_index = torch.randn(7, 4, 1, 1), torch.randint(7, (2, 3, 4))
    output = function(Table.of(rows, row_index))
    assert has_rows(output) == keeps_rows
    torch.testing.assert_close(materialise(output), function(rows.flatten(1)[row_index].movedim(-1, 1)))
