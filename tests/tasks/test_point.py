"""Points: their scores, their linking, and the way from labelled rallies to a prediction."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import call, refusal, results, runs
from footage import write_video

from scnn.tasks import ClipLabels, Prediction
from scnn.tasks.point import PointTask

NAN = float("nan")


def test_a_misplaced_point_is_a_miss_except_in_tracknets_count():
    targets = torch.tensor([[0.5, 0.5, 0, 0]] * 4 + [[NAN] * 4] * 2)
    offsets = torch.tensor([[0, 9.9], [6, 6], [11, 0], [0, 0], [0, 0], [0, 0]]) / torch.tensor([1280, 720])
    found = torch.cat([0.5 + offsets, torch.tensor([[0.9], [0.9], [0.9], [0.1], [0.9], [0.1]])], 1)
    task, labels = (
        PointTask(),
        ClipLabels("a", "all", "a", 30, torch.arange(6), targets, torch.ones(6).bool(), (1280, 720)),
    )
    scores = task.evaluator.score([Prediction(labels, task.decoder.unpack(found))], 0.5).as_result(
        task.evaluator.metric
    )
    assert scores["hit_rate"] == 75 and scores["median_error"] == pytest.approx(72**0.5, abs=1e-3)
    assert [scores["presence"][key] for key in ("precision", "recall", "false_alarms")] == pytest.approx([50, 50, 50])
    assert scores["tracknet"] == pytest.approx({"precision": 50, "recall": 200 / 3, "f1": 400 / 7})


def test_linking_passes_over_a_stray_and_fills_a_gap():
    path = torch.stack([0.1 + 0.02 * torch.arange(30), torch.full([30], 0.5)], 1)
    candidates = torch.cat([torch.rand(30, 5, 2), torch.zeros(30, 5, 1)], 2)
    candidates[:, 0] = torch.cat([path, torch.full((30, 1), 0.9)], 1)
    candidates[10, 1], candidates[10, 0] = torch.tensor([*path[10], 0.3]), torch.tensor([0.9, 0.1, 0.6])
    candidates[20:22, 0] = torch.tensor([0.0, 0.0, 0.001])
    task, given = PointTask(), []

    def frames():
        for number, own in enumerate(task.decoder.unpack(candidates)):
            given.append(number)
            yield SimpleNamespace(time=number / 30), own

    for number, (_, detection) in enumerate(task.tracker.link(frames(), 0.5)):
        torch.testing.assert_close(detection.boxes[:2], path[number])
        assert given[-1] <= number + task.tracker.latency
    assert number == 29


@pytest.fixture(scope="module")
def rallies(tmp_path_factory):
    """A dot that flies among still ones just like it, so that only change tells it from them."""
    root = tmp_path_factory.mktemp("rallies")
    for seed in range(3):
        random = np.random.default_rng(seed)
        frames, steps = np.full((48, 64, 96, 3), 60, np.uint8), np.arange(48)
        path = np.c_[48 + 40 * np.sin(steps / 6 + seed), 32 + 26 * np.sin(steps / 4)].astype(int)
        for x, y in random.integers(2, 60, (6, 2)):
            frames[:, y - 1 : y + 1, x - 1 : x + 1] = 255
        for frame, (x, y) in zip(frames, path, strict=True):
            frame[y - 1 : y + 1, x - 1 : x + 1] = 255
        rows = "".join(f"{number},1,{x},{y}\n" for number, (x, y) in enumerate(path))
        write_video(root / f"rally{seed}.mp4", frames).with_suffix(".csv").write_text("Frame,Visibility,X,Y\n" + rows)
    return [
        "data=videos",
        f"data.root={root}",
        "data.split=video",
        "wandb.mode=disabled",
        "trainer.accelerator=cpu",
    ], root


def test_point_labels_and_a_fixed_camera_choose_the_task_and_the_input(rallies, tmp_path):
    small = ["size.channels=0.125", "recipe.crop=32", "recipe.batch_frames=8", "recipe.lr=0.01", "task.tolerance=0.04"]
    call("train", *rallies[0], *small, "scheme=stack", "trainer.precision=32", "engine=eager", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    assert (result["task"], result["input"], result["k"]) == ("point", "change", 4) and 3 < result["ceiling"] < 4
    assert result["hit_rate"] > 70 and "mean_iou" not in result
    words = [f"checkpoint={result['folder']}/checkpoints/best.ckpt", f"outputs={tmp_path}"]
    call("predict", *words, f"source={rallies[1]}/rally0.mp4", f"out={tmp_path}/found")
    with (tmp_path / "found/boxes.csv").open() as file, (rallies[1] / "rally0.csv").open() as labels:
        pairs = list(zip(csv.DictReader(file), csv.DictReader(labels), strict=True))
    assert {(row["w"], row["h"]) for row, _ in pairs} == {("0.00", "0.00")}
    assert np.median([abs(float(row["x"]) - float(label["X"])) for row, label in pairs]) < 3
    call("report", f"outputs={tmp_path}")
    report = (tmp_path / "report/report.md").read_text()
    assert "of the frame's width" in report and "resnet18 stack" in report and "resnet18 per-frame" not in report


def test_no_box_is_invented_for_a_point(rallies, tmp_path):
    assert "use task=point" in refusal("train", *rallies[0], "task=box", f"outputs={tmp_path}")


@pytest.mark.parametrize("fixed,wanted", [(True, "stack"), (False, "follow")])
def test_the_frontier_tries_what_suits_the_footage(rallies, tmp_path, fixed, wanted):
    words = ["experiment=frontier", f"outputs={tmp_path}", *(rallies[0] if fixed else ["data.clips=12"])]
    planned = runs(*words, "backbone.weights=null")
    assert [run.config.sweep.variant for run in planned] == ["per_frame", "sparse", "scnn_m7", "scnn_m3", wanted]
    assert {run.config.input for run in planned} == {"change" if fixed else "rgb"}


@pytest.mark.parametrize("has_vnni", [True, False])
def test_the_frontier_tries_sparse_in_int8_only_where_it_can_run(rallies, tmp_path, monkeypatch, has_vnni):
    monkeypatch.setattr("scnn.engine.engine.has_wide_vnni", lambda: has_vnni)
    planned = runs("experiment=frontier", "precision=int8", f"outputs={tmp_path}", *rallies[0])
    assert ("sparse" in [run.config.sweep.variant for run in planned]) == has_vnni
