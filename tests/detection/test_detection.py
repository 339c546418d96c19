from collections import namedtuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import detector, snippets

from scnn.detection.boxes import cluster_anchors, fit_trajectory
from scnn.detection.heads import GridHead, SingleCellHead
from scnn.detection.loss import loss_terms
from scnn.detection.metrics import Accuracy, ClipLabel
from scnn.detection.tracking import track
from scnn.errors import UserError

Frame = namedtuple("Frame", "number time")
BOX = torch.tensor([0.5, 0.5, 0.2, 0.2])


def test_map_is_the_mean_over_categories_and_counts_a_frame_once():
    accuracy = Accuracy([ClipLabel("a", "car", "a", 30), ClipLabel("b", "boat", "b", 30)])
    cars, boats = BOX.repeat(4, 1), BOX.repeat(1, 1)
    found = cars.clone()
    found[0, 0], cars[3] = 0.9, torch.nan
    for _ in range(2):
        accuracy.update(0, 10, found, cars, cars)
    accuracy.update(1, 10, boats, boats, boats)
    scores = accuracy.compute()
    assert scores["categories"] == pytest.approx({"boat": 100, "car": 200 / 3})
    assert [scores[key] for key in ("frames", "map", "hit_rate", "mean_iou", "map_fitted")] == pytest.approx(
        [4, 250 / 3, 75, 75, 100]
    )


def test_the_fit_uses_real_times():
    times = torch.tensor([[0.0, 1, 2, 4, 5, 9]]) + 5000
    boxes = (0.01 * (times - 5000) ** 2)[..., None].expand(-1, -1, 4)
    torch.testing.assert_close(fit_trajectory(boxes, times, 2), boxes)
    assert (fit_trajectory(boxes, torch.arange(6.0)[None], 2) - boxes).abs().max() > 0.02


def test_anchors_find_the_clusters():
    sizes = torch.tensor([[0.1, 0.1], [0.5, 0.2]]).repeat(20, 1)
    torch.testing.assert_close(cluster_anchors(sizes, 2), sizes[:2])


@pytest.mark.parametrize("shape", [(7, 7), (2, 2), (4, 9), (1, 1)])
def test_the_papers_head_ends_in_one_cell(shape):
    head = SingleCellHead(torch.Size([3, *shape]), 8, 5, 1.0)
    assert head.finish(head.first(torch.rand(2, 3, *shape))).shape == (2, 1, 1, 5, 5)


@pytest.mark.parametrize(
    "head,cells",
    [(SingleCellHead(torch.Size([3, 4, 6]), 8, 5, 1.0), (1, 1, 5)), (GridHead(torch.Size([3, 4, 6]), 8), (4, 6, 1))],
)
def test_the_loss_leads_to_the_target_and_to_doubt_without_one(head, cells):
    targets = torch.tensor([0.3, 0.7, 0.15, 0.2]).repeat(1, 6, 1)
    targets[0, 2] = torch.nan
    raw = torch.zeros(6, *cells, 5, requires_grad=True)
    optimiser = torch.optim.Adam([raw], 0.1)
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        optimiser.zero_grad()
        terms = loss_terms(head, raw, targets, torch.arange(6.0)[None], 5.0, 2)
        sum(terms.values()).backward()
        optimiser.step()
    found = head.detect(raw).detach()
    assert set(terms) == {"coord", "fit", "conf", "iou"}
    assert not raw.grad[2, ..., :4].any()
    torch.testing.assert_close(found[5, :4], targets[0, 5], atol=0.02, rtol=0)
    assert found[2, 4] < 0.3 < 0.7 < found[5, 4]


@given(st.integers(1, 70), st.sampled_from([1, 4, 16]), st.integers(1, 5), st.integers(1, 3))
def test_every_frame_is_reported_once_and_nothing_is_padded(length, span, every, batch):
    frames = [Frame(number, number**1.5) for number in range(length)]
    keys = len({*range(0, length, every), length - 1})

    def detect(pixels):
        numbers = pixels[:, :, 0, 0, 0].float()
        assert numbers.shape[1] == min(span, keys) and len(numbers) <= batch and (numbers.diff() > 0).all()
        return (numbers**1.5)[..., None].expand(-1, -1, 5)

    found = list(track(frames, lambda frame: torch.full((1, 1, 3), frame.number), detect, span, every, batch))
    assert [frame for frame, _ in found] == frames
    assert [values[0].item() for _, values in found] == pytest.approx([frame.time for frame in frames], rel=1e-5)


def test_frames_before_a_break_are_still_detected():
    def frames():
        yield from (Frame(number, number) for number in range(5))
        raise UserError("broken")

    found = []
    with pytest.raises(UserError, match="broken"):
        for frame, _ in track(
            frames(), lambda _: torch.zeros(1, 1, 3), lambda pixels: torch.zeros(*pixels.shape[:2], 5), 4
        ):
            found.append(frame.number)
    assert found == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("length", [1, 2, 9])
def test_a_short_segment_runs_at_its_own_length(length):
    model, frames = detector(rule="projection"), snippets(1, length)
    torch.testing.assert_close(model(frames), model.variant(m=None)(frames), atol=1e-4, rtol=0)


def test_a_finer_map_keeps_only_the_layers_that_it_needs():
    model = detector(head="grid", stride=16)
    assert model.features(snippets(1, 1)).shape[2:] == (4, 4)
    assert not any("layer4" in key for key in model.state_dict())
    with pytest.raises(UserError, match=r"head\.stride=5"):
        detector(stride=5)
