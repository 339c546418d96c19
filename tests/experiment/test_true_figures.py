"""Figures that would flatter: short clips, frames met in training, and predictions taken for labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, ROOT, call, refusal, results
from footage import dac_xml, write_images, write_video

from scnn.data import demo
from scnn.data.dataset import Dataset
from scnn.data.inheritance import frames_seen_by
from scnn.data.replay import replay
from scnn.model.checkpoint import Checkpoint

WORDS = ["train", *QUICK, "wandb.mode=disabled", "data=videos", "data.root=clips", "size=demo", "engine=eager"]


def write_clips(numbers, length=8, root="clips"):
    for number in numbers:
        frames, boxes = demo.render("car", number, length)
        path = write_video(Path(root, f"flight_{number}.mp4"), frames[:, ::4, ::4])
        np.savetxt(path.with_suffix(".txt"), np.nan_to_num(boxes / 4, nan=3), "%.2f", ",")


def dataset(root="clips", kind="videos", **more):
    return Dataset({"_target_": f"scnn.data.sources.{kind}", "root": root, **more})


def evaluate(capsys, checkpoint, *words):
    capsys.readouterr()
    call("evaluate", f"checkpoint={checkpoint}", "json=true", *words)
    return json.loads(capsys.readouterr().out)


def only_run(folder="outputs"):
    (result,) = results(Path(folder))
    return result, result["folder"] / "checkpoints/best.ckpt"


@pytest.mark.parametrize("span,every,wanted", [(16, 1, range(44, 60)), (4, 4, range(47, 60)), (1, 16, range(43, 60))])
def test_a_short_test_segment_runs_among_the_frames_before_it(elsewhere, span, every, wanted):
    write_clips([0], 60)
    data = dataset()
    assert [frame.number for frame in replay(data, None, data.split["test"][0], span, every)] == list(wanted)


def test_accuracy_ceiling_and_speed_are_of_the_span_that_the_clips_allow(elsewhere, capsys):
    write_clips(range(3), 20)
    call(*WORDS, "scnn.N=64", "scnn.m=8", "scnn.rule=moments", "recipe.batch_snippets=1")
    result, best = only_run()
    assert "too short for scnn.N=64" in capsys.readouterr().out
    assert (result["N"], result["ceiling"], result["batch_frames"] % 20, result["frames"]) == (20, 2, 0, 9)
    assert evaluate(capsys, best, "scnn.N=20")["mean_iou"] == pytest.approx(result["mean_iou"])
    far = evaluate(capsys, best, "scnn.m=null", "detect_every=100")
    assert far["detect_every"] == far["ceiling"] == 19


def test_enough_videos_are_held_out_whole_by_default(elsewhere, capsys):
    write_clips(range(9))
    assert dataset().method == "time"
    write_clips([9])
    assert dataset().method == "video"
    call("train", "data=dac", "--cfg", "job", "--package", "data")
    assert "split: time" in capsys.readouterr().out


def test_no_frame_that_trained_a_checkpoint_or_its_ancestors_is_tested(elsewhere, capsys):
    def names(data, part):
        return {data.clips[segment.clip].entry.name for segment in data.split[part]}

    write_clips(range(10))
    call(*WORDS, "scnn.m=null")
    (first, best), met = only_run(), names(dataset(), "train") | names(dataset(), "val")
    write_clips(range(10, 14))
    assert names(dataset(), "test") & met, "the new deal must move a video, or this test shows nothing"
    tested = set(evaluate(capsys, best)["clips"])
    assert tested >= set(first["clips"]) and not tested & met
    assert not set(evaluate(capsys, best, "part=all")["clips"]) & met
    assert not set(evaluate(capsys, best, "data.split=time")["clips"]) & met

    # A child that trains on other videos still knows its parent's, by their contents.
    write_clips(range(20, 23), root="others")
    call(*WORDS, "scnn.m=null", "data.root=others", f"init={best}", "outputs=child")
    Path("copies").mkdir()
    for path in Path("clips").iterdir():
        shutil.copy(path, Path("copies", f"copy-of-{path.name}"))
    fresh = evaluate(capsys, only_run("child")[1], "data.root=copies", "part=all")["clips"]
    assert {name.removeprefix("copy-of-") for name in fresh} == {f"flight_{number}" for number in range(14)} - met

    call(*WORDS, "scnn.m=null", f"init={best}", "outputs=tuned")
    assert set(only_run("tuned")[0]["clips"]) == tested


def test_a_renamed_clip_keeps_its_ancestors_past(elsewhere):
    write_clips(range(10), 20)
    parent = dataset(split="time").lineage
    for path in list(Path("clips").iterdir()):
        path.rename(path.with_name(f"new-{path.name}"))
    child = dataset().without_leaks_from(parent).lineage
    assert {segment.start for segment in dataset().without_leaks_from(child).split["test"]} == {17}


def test_a_format_1_checkpoint_is_not_tested_on_videos_that_were_dealt_again(elsewhere):
    write_clips(range(4))
    run = Checkpoint.read(ROOT / "tests/stored/format1/grid/checkpoints/best.ckpt").run
    run["data"] = dataset(split="video").description
    data = dataset(split="video")
    with pytest.raises(ValueError, match="already seen"):
        data.without_leaks_from(frames_seen_by(run, data.description, data.cache)).require("test")


def test_a_prediction_is_labels_only_on_request(elsewhere, trained):
    write_clips(range(3))
    write_images(Path("clips/frames"), 4)
    write_video(Path("clips/new.mp4"), demo.render("car", 5, 6)[0])
    before, opened = dataset().fingerprint, ["predict", f"checkpoint={trained['checkpoint']}", "dac_xml=true"]
    call(*opened, "source=clips/frames", "out=clips/frames")
    call(*opened, "source=clips/new.mp4", "out=clips/found")
    rows = [line.split(",") for line in Path("clips/found/boxes.csv").read_text().splitlines()]
    assert all(len(row[6]) == len("0.1234") for row in rows[1:])
    rows[1][2:8], rows[2][7] = ["5", "6", "7", "8", "1", "1"], "0"
    numbers = ([value.replace(".", ",") for value in row] for row in rows[1:])  # as a spreadsheet would save them
    Path("clips/new.csv").write_text("\r\n".join(map(";".join, [rows[0], *numbers])), "utf-8-sig")
    assert dataset().fingerprint == before and sum("data.predictions=true" in note for note in dataset().notes) == 3
    asked = Dataset({"_target_": "scnn.data.sources.videos", "root": "clips", "predictions": True})
    (boxes,) = (clip.boxes for clip in asked.clips if clip.entry.name == "new")
    assert boxes[0].tolist() == [5, 6, 7, 8] and np.isnan(boxes[1]).all()


def test_a_prediction_does_not_break_a_dac_folder(elsewhere, trained):
    write_images(Path("dac/car1"), 9)
    for path in Path("dac/car1").glob("*.jpg"):
        path.with_suffix(".xml").write_text(dac_xml((1, 2, 8, 9)))
    call("predict", f"checkpoint={trained['checkpoint']}", "source=dac/car1", "out=dac/car1", "dac_xml=true")
    assert len(dataset("dac", "dac").clips[0]) == 9


def test_a_broken_gpu_driver_is_not_passed_over(elsewhere, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for words in ([], ["seed=0,1", "-m"]):
        assert "cannot start CUDA" in refusal("train", *QUICK, "trainer.accelerator=auto", *words)
