import pytest
import torch

from scnn.tasks import ClipLabels, Detections, Prediction
from scnn.tasks.box import BoxTask, GridHead, SingleCellHead
from scnn.tasks.geometry import cluster_anchors, fit_trajectory
from scnn.training.gathering import SegmentResults

BOX = torch.tensor([0.5, 0.5, 0.2, 0.2])


def labelled(name, category, targets):
    return ClipLabels(
        name, category, name, 30, torch.arange(len(targets)) / 30, targets, torch.ones(len(targets)).bool()
    )


def confident(boxes):
    return Detections(torch.ones(len(boxes)), boxes.nan_to_num(0.5))


def score(*predictions):
    return BoxTask().evaluator.score([Prediction(*prediction) for prediction in predictions], threshold=0)


def test_map_is_the_mean_over_categories():
    cars, boats = BOX.repeat(4, 1), BOX.repeat(1, 1)
    found = confident(cars)
    found.boxes[0, 0], cars[3] = 0.9, torch.nan
    scores = score((labelled("a", "car", cars), found), (labelled("b", "boat", boats), confident(boats)))
    assert scores.by_category == pytest.approx({"boat": 100, "car": 200 / 3})
    assert (scores.frames, scores.value) == pytest.approx((4, 250 / 3))
    assert (scores.others["hit_rate"], scores.others["mean_iou"]) == pytest.approx((75, 75))


def test_the_fitted_score_smooths_a_jump():
    targets = BOX.repeat(16, 1)
    found = confident(targets)
    found.boxes[8, 0] += 0.15
    scores = score((labelled("a", "car", targets), found))
    assert (scores.value, scores.others["map_fitted"]) == (93.75, 100)


def test_a_segment_that_a_sampler_repeats_counts_once():
    gathered = SegmentResults()
    for segment, frames in ((1, 3), (0, 2), (1, 3)):
        gathered.update(segment, Detections(torch.full([frames], segment)), 0.5)
    confidences = [(result.segment, result.detections.confidence.tolist()) for result in gathered.compute()]
    assert confidences == [(0, [0, 0]), (1, [1, 1, 1])]


def test_an_unlabelled_frame_counts_in_no_loss_and_no_score():
    head, targets, known = GridHead(torch.Size([3, 4, 6]), 8), BOX.repeat(1, 6, 1), torch.arange(6) != 2
    targets[0, 2], raw = torch.nan, torch.randn(6, 4, 6, 1, 6, requires_grad=True)
    matched = BoxTask().criterion.match(head, raw, targets, torch.arange(6.0)[None], known[None])
    sum(term.function(matched) for term in BoxTask().criterion.terms().values()).backward()
    assert raw.grad.flatten(1).any(1).tolist() == known.tolist()
    labels = ClipLabels("a", "car", "a", 30, torch.arange(6.0), targets[0], known)
    assert score((labels, confident(targets[0]))).details["presence"]["precision"] == 100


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
    assert head(head.first(torch.rand(2, 3, *shape))).shape == (2, 1, 1, 5, 6)


@pytest.mark.parametrize(
    "head,cells",
    [(SingleCellHead(torch.Size([3, 4, 6]), 8, 5, 1.0), (1, 1, 5)), (GridHead(torch.Size([3, 4, 6]), 8), (4, 6, 1))],
)
def test_the_loss_leads_to_the_target_and_to_doubt_without_one(head, cells):
    targets = torch.tensor([0.3, 0.7, 0.15, 0.2]).repeat(1, 6, 1)
    targets[0, 2] = torch.nan
    raw = torch.zeros(6, *cells, 6, requires_grad=True)
    optimiser = torch.optim.Adam([raw], 0.1)
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        optimiser.zero_grad()
        matched = BoxTask().criterion.match(head, raw, targets, torch.arange(6.0)[None], torch.ones(1, 6).bool())
        terms = {name: term.function(matched) for name, term in BoxTask().criterion.terms().items()}
        sum(terms.values()).backward()
        optimiser.step()
    found = head.detect(raw).detach()
    assert set(terms) == {"coord", "fit", "conf", "iou"}
    assert not raw.grad[2, ..., :4].any()
    torch.testing.assert_close(found[5, :4], targets[0, 5], atol=0.02, rtol=0)
    assert found[2, 4] < 0.3 < 0.7 < found[5, 4]
