"""What earlier releases stored still opens. Each folder under tests/stored was written by its format's release."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from commands import QUICK, ROOT, call, results

import scnn
from scnn.model.checkpoint import Checkpoint
from scnn.training.module import DetectorModule

RUNS = sorted(path.parent for path in (ROOT / "tests/stored").glob("*/*/result.json"))
GROUPS = ("head", "task", "scheme")
each_run = pytest.mark.parametrize("run", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")


@each_run
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_it_predicts_the_same_boxes(run, engine, cache):
    detector = scnn.load(run / "checkpoints/best.ckpt", engine=engine, device="cpu", precision="float32", cache=cache)
    found = list(detector.stream(run.parent / "clip.mp4"))
    wanted = list(csv.DictReader((run / "boxes.csv").read_text().splitlines()))
    tolerances = dict.fromkeys(["frame", "time", "x", "y", "w", "h"], 0.011) | {"confidence": 2e-4}
    if run.name == "follow":  # its aligning magnifies rounding, which differs between engines and processors
        tolerances |= dict.fromkeys("xywh", 0.2) | {"confidence": 0.01}
    for name in wanted[0]:
        values, stored = [getattr(row, name) for row in found], [row[name] for row in wanted]
        if name in tolerances:
            np.testing.assert_allclose(values, np.array(stored, float), atol=tolerances[name])
        else:
            assert list(map(str, values)) == stored


@each_run
@pytest.mark.parametrize("name", ["best", "last"])
def test_its_checkpoints_open_whole(run, name):
    path = run / f"checkpoints/{name}.ckpt"
    written = torch.load(path, weights_only=True)
    weights = DetectorModule.load_from_checkpoint(path).state_dict()
    torch.testing.assert_close({name: weights[name] for name in written["state_dict"]}, written["state_dict"])
    assert Checkpoint.read(path).contents.keys() >= written.keys()


@each_run
def test_it_serves_as_a_start(run, tmp_path):
    stored = json.loads((run / "result.json").read_text())
    network = [
        "backbone.depths=[1]",
        "size.hidden=8",
        *(f"{group}={stored[group]}" for group in GROUPS if group in stored),
    ]
    network += {
        "follow": ["scheme.side=32", "scnn.m=null"],
        "stack_of_points": ["input=change"],
        "objects": ["head.stride=4"],
    }.get(run.name, [])
    call("train", *QUICK, *network, f"init={run}/checkpoints/best.ckpt", "wandb.mode=disabled", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    before, after = (Checkpoint.read(own / "checkpoints/best.ckpt").weights for own in (run, result["folder"]))
    assert result["init_frames"] > 0
    torch.testing.assert_close(after, before, atol=0.01, rtol=0)


def test_they_appear_in_a_report_beside_todays(tmp_path, trained):
    for number, run in enumerate([*RUNS, trained["folder"]]):
        shutil.copytree(run, tmp_path / f"runs/{number}")
    call("report", f"outputs={tmp_path}", "wandb.mode=disabled")
    listed = (tmp_path / "report/runs.csv").read_text()
    assert all(str(json.loads((run / "result.json").read_text())["map"]) in listed for run in RUNS)
    assert listed.count("\n") == len(RUNS) + 2


def test_a_stored_point_result_keeps_tracknets_figures_under_that_name(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format2/stack_of_points", tmp_path / "runs/0")
    call("report", f"outputs={tmp_path}", "wandb.mode=disabled")
    rows = dict(csv.reader((tmp_path / "report/table1.csv").read_text("utf-8-sig").splitlines()))
    stored = json.loads((run / "result.json").read_text())
    assert rows["TrackNet's recall"] == f"{stored['presence']['recall']:.1f}" and "Recall" not in rows
