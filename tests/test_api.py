"""Training, evaluating and exporting from Python."""

import json
import logging
import sys

import pytest
from commands import QUICK

import scnn

WORDS = [*QUICK, "wandb.mode=disabled"]


def test_a_run_from_training_to_a_table(elsewhere):
    argv, handlers = list(sys.argv), list(logging.getLogger().handlers)
    run = scnn.train(*WORDS, "scnn.m=4")
    assert run.checkpoint.is_file() and run.result == json.loads((run.folder / "result.json").read_text())
    assert scnn.train(*WORDS, "scnn.m=4") == run
    assert (sys.argv, logging.getLogger().handlers) == (argv, handlers)

    assert scnn.evaluate(run.checkpoint)["mean_iou"] == pytest.approx(run.result["mean_iou"])
    assert scnn.evaluate(run.checkpoint, "scnn.m=2")["m"] == 2
    assert scnn.load_results()[["scnn.m", "map"]].to_numpy().tolist() == [[4, run.result["map"]]]


def test_a_mistake_is_an_exception_and_no_exit(elsewhere):
    with pytest.raises(scnn.UserError, match=r"unknown key scnn\.n"):
        scnn.train("scnn.n=4")
    with pytest.raises(scnn.UserError, match="no such file"):
        scnn.export("nowhere.ckpt", "out=a.onnx")
