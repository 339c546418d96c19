from collections import namedtuple
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import detector, snippets

from scnn.errors import UserError
from scnn.schemes.skipping import skipping
from scnn.schemes.streaming import Passes, in_snippets
from scnn.tasks.box import BoxTask

Frame = namedtuple("Frame", "number time pixels", defaults=[torch.zeros(8, 8, 3, dtype=torch.uint8)])


def track(frames, detect, span, every=1, batch=1):
    def as_detections(snippets):
        return task.decoder.unpack(detect(snippets).flatten(0, 1))

    task = BoxTask()
    interpolate = partial(task.tracker.interpolate, threshold=0)
    return skipping(
        frames, lambda keys: in_snippets(keys, Passes(as_detections, batch), span), interpolate, every, batch
    )


@given(st.integers(1, 70), st.sampled_from([1, 4, 16]), st.integers(1, 5), st.integers(1, 3))
def test_every_frame_is_reported_once_and_nothing_is_padded(length, span, every, batch):
    frames = [Frame(number, number**1.5) for number in range(length)]
    keys = len({*range(0, length, every), length - 1})

    def detect(given):
        numbers = torch.tensor([[frame.number for frame in snippet] for snippet in given]).float()
        assert numbers.shape[1] == min(span, keys) and len(numbers) <= batch and (numbers.diff() > 0).all()
        return torch.stack([numbers**1.5, *[torch.ones_like(numbers)] * 4], -1)

    found = list(track(frames, detect, span, every, batch))
    assert [frame for frame, _ in found] == frames
    assert [detection.boxes[0].item() for _, detection in found] == pytest.approx(
        [frame.time for frame in frames], rel=1e-5
    )


def test_frames_before_a_break_are_still_detected():
    def frames():
        yield from (Frame(number, number) for number in range(5))
        raise UserError("broken")

    found = []
    with pytest.raises(UserError, match="broken"):
        for frame, _ in track(frames(), lambda given: torch.zeros(len(given), len(given[0]), 5), 4):
            found.append(frame.number)
    assert found == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("length", [1, 2, 9])
def test_a_short_segment_runs_at_its_own_length(length):
    model, frames = detector(rule="projection"), snippets(1, length)
    torch.testing.assert_close(model(frames), model.variant(model.spec.baseline)(frames), atol=1e-4, rtol=0)


def test_a_finer_map_keeps_only_the_layers_that_it_needs():
    model = detector(head="GridHead", stride=16)
    assert model.features(snippets(1, 1)[0].float()).shape[2:] == (4, 4)
    assert not any("layer4" in key for key in model.state_dict())
    with pytest.raises(UserError, match=r"head\.stride=5"):
        detector(stride=5)
