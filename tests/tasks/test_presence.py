from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from scnn.data import demo
from scnn.report.summary import accuracy_lines
from scnn.schemes.skipping import skipping
from scnn.tasks import ClipLabels, Detections, Prediction
from scnn.tasks.box import BoxTask, GridHead, SingleCellHead
from scnn.tasks.presence import Outcomes, presence

Frame = namedtuple("Frame", "time pixels detection")
TASK = BoxTask()
BOX = [0.5, 0.5, 0.2, 0.2]


def predictions(targets, rows):
    times, labelled = torch.arange(len(targets)) / 30, torch.ones(len(targets)).bool()
    labels = ClipLabels("a", "car", "a", 30, times, torch.tensor(targets), labelled)
    return [Prediction(labels, TASK.decoder.unpack(torch.tensor(rows)))]


def test_boxes_on_empty_frames_cost_precision_but_not_the_papers_map():
    rows = [[*BOX, confidence] for confidence in (0.9, 0.9, 0.9, 0.1, 0.8, 0.2, 0.2, 0.2)]
    predicted = predictions([BOX] * 4 + [[np.nan] * 4] * 4, rows)
    scores = TASK.evaluator.score(predicted, 0.5)
    wanted = {"precision": 75, "recall": 75, "f1": 75, "false_alarms": 25, "threshold": 0.5}
    assert scores.value == 100 and {key: scores.details["presence"][key] for key in wanted} == wanted
    assert TASK.evaluator.choose_threshold(predicted) == pytest.approx(0.85)


def test_the_auc_is_scikit_learns():
    confidence = torch.rand(300).round(decimals=1)
    right = torch.rand(300) < confidence
    assert presence(Outcomes(confidence, right, right | True), 0.5)["auc"] == pytest.approx(
        roc_auc_score(right, confidence)
    )


@pytest.mark.parametrize("kind,cells", [(GridHead, (4, 4, 1)), (SingleCellHead, (1, 1, 5))])
def test_confidence_learns_to_doubt_a_wrong_box(kind, cells):
    """The boxes are held, so the second frame's stays wrong though its target is there."""
    head, targets = kind(torch.Size([3, 4, 4]), 8), torch.tensor([[0.375, 0.375, 0.1, 0.1], [0.375, 0.375, 0.3, 0.3]])
    if kind is SingleCellHead:
        targets[:, :2] = 0.5
    boxes = torch.zeros(2, *cells, 4) + torch.tensor([0, 0, 0.54, 0.54]) * (kind is SingleCellHead)
    logits = torch.zeros(2, *cells, 2, requires_grad=True)
    optimiser = torch.optim.Adam([logits], 0.2)
    for _ in range(150):
        optimiser.zero_grad()
        head.match(torch.cat([boxes, logits], -1), targets, torch.ones(2).bool()).confidence_loss.sum().backward()
        optimiser.step()
    right, wrong = head.detect(torch.cat([boxes, logits], -1))[:, 4]
    assert wrong < 0.1 and right > 0.9


def skipped(pixels, first, last):
    def detect(keys):
        return ((key, TASK.decoder.unpack(torch.tensor(key.detection))) for key in keys)

    frames = [Frame(time, torch.from_numpy(image), first if time < 4 else last) for time, image in enumerate(pixels)]
    stream = skipping(frames, detect, partial(TASK.tracker.interpolate, threshold=0.5), 6)
    return Detections.stack([detection for _, detection in stream])


def test_interpolation_follows_a_pan_but_bridges_no_cut():
    here, there = [0.2, 0.2, 0.1, 0.1, 0.9], [0.8, 0.8, 0.1, 0.1, 0.9]
    one, other = (demo.render("car", seed, 7)[0] for seed in (0, 1))
    pan = [np.roll(one[0], 6 * step, 1) for step in range(7)]
    assert skipped(pan, here, there).boxes[:, 0].tolist() == pytest.approx(np.linspace(0.2, 0.8, 7))
    assert skipped([*one[:4], *other[4:]], here, there).boxes[:, 0].tolist() == pytest.approx([0.2] * 4 + [0.8] * 3)


def test_interpolation_bridges_no_lost_target():
    found = skipped(demo.render("car", 0, 7)[0], [0.2, 0.2, 0.1, 0.1, 0.99], [0.8, 0.8, 0.1, 0.1, 0.4])
    assert (found.confidence[1:] < 0.5).all() and found.boxes[:6, 0].tolist() == pytest.approx([0.2] * 6)


def test_a_share_of_nothing_is_no_figure():
    scores = TASK.evaluator.score(predictions([BOX] * 2, [[*BOX, 0.9]] * 2), 0.95).as_result(TASK.evaluator.metric)
    assert [scores["presence"][key] for key in ("false_alarms", "precision", "recall")] == [None, None, 0]
    assert accuracy_lines(scores | {"blind": {}})[-1] == "from confidence 0.95: recall 0.0, F1 0.0"
