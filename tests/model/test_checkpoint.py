"""A detector is rebuilt from its checkpoint."""

from pathlib import Path

import pytest
from networks import detector

from scnn.errors import UserError
from scnn.model.checkpoint import WEIGHTS_PREFIX, Checkpoint


def checkpoint_of(trained):
    weights = {WEIGHTS_PREFIX + name: value for name, value in trained.state_dict().items()}
    return Checkpoint(Path("best.ckpt"), trained.spec, {"threshold": 0.5}, {"state_dict": weights})


def test_the_per_frame_baseline_of_the_papers_method_opens():
    assert checkpoint_of(detector(m=None, norm="paper")).detector().scheme.is_baseline


@pytest.mark.parametrize("changes", [{"m": None}, {"scheme": "sparse"}])
def test_the_papers_method_does_not_run_per_frame(changes):
    with pytest.raises(UserError, match="no per-frame network"):
        checkpoint_of(detector(m=1, norm="paper")).detector(**changes)
