"""Many objects: their targets, AP, ids, and the files that other tools read."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch
from commands import call, results
from footage import write_video
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from scnn.data import demo_objects
from scnn.data.labels import Shape
from scnn.data.readers.text_formats import read_rows
from scnn.tasks import Annotations, ClipLabels, Detections, Prediction
from scnn.tasks.objects import CentreHead, ObjectsTask
from scnn.training.loss import Loss

SMALL = ["size.channels=0.25", "size.hidden=32", "recipe.batch_frames=16", "engine=eager", "wandb.mode=disabled"]
SMALL += ["size.height=64", "size.width=64", "trainer.precision=32", "trainer.accelerator=cpu", "scoring.skipping=[]"]
SMALL += ["workers=0"]


def annotations(frames, *rows):
    """Each row is a frame, a box, a name, and whether it is ignored."""
    frame, boxes, names, ignored = map(np.array, zip(*rows, strict=True))
    return Annotations(frames, frame, boxes.astype(float), names, ignored)


def labelled(task, own):
    (targets,) = task.targets([own])
    return ClipLabels("a", "all", "a", 30, torch.arange(own.frames), targets, torch.ones(own.frames).bool(), (200, 100))


def linked(task, *frames, threshold=0):
    """Each frame is a list of boxes with class and confidence."""
    rows = torch.tensor([boxes + [[0.0] * 6] * (4 - len(boxes)) for boxes in frames])
    return tracked(task, rows, threshold)


def tracked(task, rows, threshold):
    stream = task.tracker.link(enumerate(task.decoder.unpack(rows)), threshold)
    return Detections.stack([detections for _, detections in stream])


def test_unnamed_objects_join_the_only_named_class():
    box = [0.5, 0.5, 0.1, 0.1]
    people = annotations(1, (0, box, "", False), (0, box, "pedestrian", False), (0, box, "occluder", True))
    assert ObjectsTask.settings_for([people])["classes"] == ["pedestrian"]
    assert ObjectsTask(["pedestrian"]).targets([people])[0][0, :, 4:].tolist() == [[0, 0], [0, 0], [-1, 1]]


def test_a_class_that_the_detector_lacks_is_named():
    clips = [annotations(1, (0, [0.5, 0.5, 0.1, 0.1], "cat", False), (0, [0.2, 0.2, 0.1, 0.1], "dog", False))]
    assert "no class for dog," in ObjectsTask(["cat"]).notes(clips)[0] and not ObjectsTask(["cat", "dog"]).notes(clips)


def test_ignored_rows_count_neither_for_nor_against():
    task, person, region = ObjectsTask(["person"]), [0.2, 0.5, 0.1, 0.4], [0.7, 0.5, 0.4, 0.8]
    labels = labelled(task, annotations(2, (0, person, "person", False), (0, region, "reflection", True)))
    inside, outside = [0.7, 0.5, 0.1, 0.3, 0, 0.9], [0.4, 0.5, 0.1, 0.3, 0, 0.9]
    predictions = [
        Prediction(labels, linked(task, [*more, [*person, 0, 0.8]], [])) for more in ([], [inside], [outside])
    ]
    all_scores = [task.evaluator.score([prediction], 0) for prediction in predictions]
    assert [scores.value for scores in all_scores] == pytest.approx([100, 100, 50])
    assert [scores.details["presence"]["precision"] for scores in all_scores] == [100, 100, 50]
    raw = torch.zeros(2, 10, 20, 5, requires_grad=True)
    Loss(task.criterion)(task.criterion.match(None, raw, labels.targets[None], None, labels.labelled[None]))[
        "centre"
    ].backward()
    assert not raw.grad[0, 2:8, 11:17].any() and raw.grad[0, :, :9, 4].all()


def test_crowds_and_empty_frames_train_and_score():
    places = np.mgrid[:25, :20].reshape(2, -1).T
    crowd = annotations(2, *((0, [(x + 0.5) / 25, (y + 0.5) / 20, 0.03, 0.04], "bee", False) for x, y in places))
    task = ObjectsTask(**ObjectsTask.settings_for([crowd]))
    head, labels, features = (
        CentreHead(torch.Size([16, 0, 0]), ["bee"], 64),
        labelled(task, crowd),
        torch.zeros(2, 16, 20, 25),
    )
    features[0], loss = 1, Loss(task.criterion)
    optimiser = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(120):
        raw = head(head.first(features))
        optimiser.zero_grad()
        loss(task.criterion.match(head, raw, labels.targets[None], None, labels.labelled[None]))["loss"].backward()
        optimiser.step()
    scores = task.evaluator.score([Prediction(labels, tracked(task, task.decoder.decode(head, raw.detach()), 0))], 0.3)
    presence = scores.details["presence"]
    assert scores.value > 90 and (presence["absent_frames"], presence["false_alarms"]) == (1, 0)


def test_ids_survive_a_crossing_and_a_gap_and_skipped_frames_follow_them():
    task, size = ObjectsTask(["a"]), [0.1, 0.1, 0]
    frames = [[[0.2 + 0.06 * at, 0.5, *size, 0.9], [0.8 - 0.06 * at, 0.52, *size, 0.8]] for at in range(10)]
    frames[7].pop(0)
    frames[9].reverse()
    found = linked(task, *frames, threshold=0.5)
    assert [[row.id for row in task.presenter.records(0, 0, own, (1, 1), 0.5)] for own in found[6:]] == [
        [1, 2],
        [2],
        [1, 2],
        [2, 1],
    ]
    (between,) = task.tracker.interpolate(found[8:9], found[9:], torch.tensor([0.5]), 0.5)
    assert {row.id: round(row.x + 0.05, 3) for row in task.presenter.records(0, 0, between, (1, 1), 0.5)} == {
        1: 0.71,
        2: 0.29,
    }


@pytest.fixture(scope="module")
def crowd_run(tmp_path_factory):
    """On the demo's clips as a user's own, with a class whose name a spreadsheet would run."""
    folder = tmp_path_factory.mktemp("objects")
    for seed in range(12):
        demo_objects.write(folder / "clips", seed % 2, None)
        for path in (folder / "clips").glob("scene*"):
            path.rename(path.with_stem(f"own{seed}"))
    for path in (folder / "clips").glob("*.csv"):
        path.write_text(path.read_text().replace("drone", "=drone"))
    words = ["data=videos", f"data.root={folder / 'clips'}", "size=demo", "recipe.lr=0.01", "recipe.steps=200"]
    call("train", *words, *SMALL, "input=rgb", "scnn.m=null", f"outputs={folder}")
    (result,) = results(folder)
    return result, [f"checkpoint={result['folder']}/checkpoints/best.ckpt", f"outputs={folder}"], folder


def test_several_labels_choose_the_task(crowd_run):
    assert crowd_run[0]["task"] == "objects" and crowd_run[0]["map"] > 30 and "=drone" in crowd_run[0]["ap_by_class"]


@pytest.mark.parametrize("every", [1, 3])
def test_pycocotools_finds_the_printed_ap_in_the_written_files(crowd_run, tmp_path, every):
    call("evaluate", *crowd_run[1], f"detect_every={every}", f"out={tmp_path}")
    truth, printed = COCO(tmp_path / "coco_labels.json"), json.loads((tmp_path / "evaluation.json").read_text())
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "coco.json")), "bbox")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()
    assert 100 * reference.stats[:2] == pytest.approx([printed["ap"], printed["map"]], abs=0.01)


def test_a_prediction_in_rows_mot_and_coco(crowd_run, tmp_path):
    call("predict", *crowd_run[1], f"source={crowd_run[2]}/clips/own0.mp4", f"out={tmp_path}")
    with (tmp_path / "boxes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[-3:] == ["visible", "id", "label"] and "=drone" not in {row["label"] for row in rows}
    assert len({(row["frame"], row["id"]) for row in rows}) == len(rows) > len({row["frame"] for row in rows})
    mot = read_rows(tmp_path / "mot.txt", Shape(60, 96, 96))
    assert mot.frame.tolist() == [int(row["frame"]) for row in rows] and mot.id.tolist() == [row["id"] for row in rows]
    boxes = {(own["image_id"] - 1, *own["bbox"]) for own in json.loads((tmp_path / "coco.json").read_text())}
    assert sum((int(row["frame"]), *(float(row[key]) for key in "xywh")) in boxes for row in rows) > 0.9 * len(rows)


def test_a_video_without_objects_gives_a_header(crowd_run, tmp_path):
    source = write_video(tmp_path / "a.mp4", np.zeros((3, 96, 96, 3), np.uint8))
    call("predict", *crowd_run[1], f"source={source}", f"out={tmp_path}/out", "conf=1")
    assert (tmp_path / "out/boxes.csv").read_text() == "frame,time,x,y,w,h,confidence,visible,id,label\n"


def test_export(crowd_run, tmp_path):
    call("export", *crowd_run[1], f"out={tmp_path}/a.onnx")
    frames = np.zeros((2, 3, 64, 64), np.float32)
    assert onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"frames": frames})[0].shape == (2, 100, 6)
