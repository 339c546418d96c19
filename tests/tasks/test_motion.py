import math

import pytest
import torch

from scnn.evaluation.motion import path_lengths, scores_by_motion
from scnn.tasks import ClipLabels, Detections, Prediction
from scnn.tasks.box import BoxTask


def moving(path, frames=40, y=0.5):
    """A target of 20 px in a frame of 400x200, which travels `path` of its sizes in 16 frames."""
    x = 0.1 + torch.arange(frames) * path * 20 / 400 / 15
    return torch.stack([x, *(torch.full_like(x, value) for value in (y, 20 / 400, 20 / 200))], 1)


def labels_of(targets, name="clip"):
    count = len(targets)
    return ClipLabels(name, "all", name, 30, torch.arange(count) / 30, targets, torch.ones(count).bool(), (400, 200))


def test_the_path_is_in_the_targets_sizes_whatever_is_hidden_or_beside_it():
    hidden = moving(1.2)
    hidden[10:14] = math.nan
    crowd = torch.stack([moving(0.1, y=0.1), moving(1.2), moving(3, y=0.9), torch.full((40, 4), math.nan)], 1)
    for targets in (moving(1.2), hidden, crowd):
        assert path_lengths(labels_of(targets)).tolist() == pytest.approx([1.2] * 40, abs=1e-3)
    assert path_lengths(labels_of(moving(1.2, frames=1))).isnan().all()


def test_each_bin_scores_its_own_frames():
    slow, fast = moving(0.2), moving(2.0, frames=20)
    half_wrong = torch.cat([fast[:10], fast[10:] + 0.3])
    predictions = [
        Prediction(labels_of(targets, name), Detections(torch.ones(len(boxes)), boxes))
        for name, targets, boxes in (("slow", slow, slow), ("fast", fast, half_wrong))
    ]
    scores = scores_by_motion(BoxTask(), predictions, threshold=0)
    assert scores == {"slow": {"score": 100, "frames": 40}, "fast": {"score": 50, "frames": 20}}
