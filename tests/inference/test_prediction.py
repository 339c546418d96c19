import itertools
import json
import subprocess
import sys
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import torch
from commands import QUICK, call, refusal
from footage import read_boxes, write_video, write_yuv
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import scnn
from scnn.data import demo
from scnn.tasks.geometry import iou
from scnn.video import yuv
from scnn.video.canvas import Canvas


def xywh_to_cxcywh(boxes):
    return torch.cat([boxes[..., :2] + boxes[..., 2:4] / 2, boxes[..., 2:4]], -1)


FRAMES = demo.render("car", 7, 40)[0][:, :75, :95]


@pytest.fixture
def predict(trained, tmp_path):
    def run(source, *words, out="out"):
        call(
            "predict",
            f"checkpoint={trained['checkpoint']}",
            f"source={source}",
            f"out={tmp_path / out}",
            "scnn.m=4",
            f"outputs={tmp_path}",
            *([] if "engine=compiled" in words else ["engine=eager"]),
            *words,
        )
        return np.loadtxt(tmp_path / out / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)

    return run


@pytest.mark.parametrize("words", [[], ["detect_every=2"], ["engine=compiled", "scnn.rule=projection"]], ids=str)
def test_predict_and_evaluate_see_the_same_boxes(trained, tmp_path, predict, capsys, words):
    call(
        "evaluate",
        f"checkpoint={trained['checkpoint']}",
        "scnn.m=4",
        "json=true",
        f"outputs={tmp_path}",
        f"out={tmp_path}",
        *words,
    )
    scores = json.loads(capsys.readouterr().out)
    (name,) = scores["clips"]
    found = torch.from_numpy(predict(trained["root"] / f"{name}.mp4", *words)[:, 2:6])
    overlaps = iou(xywh_to_cxcywh(found), xywh_to_cxcywh(torch.from_numpy(read_boxes(trained["root"] / f"{name}.txt"))))
    assert scores["mean_iou"] > 0 and 100 * overlaps.nanmean().item() == pytest.approx(scores["mean_iou"], abs=0.02)
    assert (tmp_path / "success.png").exists()


def test_evaluate_repeats_the_runs_result(trained, tmp_path, capsys):
    for words in ([], ["scnn.m=15", "scnn.rule=projection"]):
        call(
            "evaluate", f"checkpoint={trained['checkpoint']}", "json=true", "device=cpu", f"outputs={tmp_path}", *words
        )
        scores = json.loads(capsys.readouterr().out)
        assert (scores["frames"], scores["mean_iou"]) == (
            trained["frames"],
            pytest.approx(trained["mean_iou"], abs=1e-3),
        )


def test_predict_takes_the_fast_path_however_it_was_trained(trained, tmp_path, predict):
    source = write_video(tmp_path / "clip.mp4", FRAMES[:16])
    plain = predict(source)
    assert not (tmp_path / "cache/kernels").exists()
    call("predict", f"checkpoint={trained['checkpoint']}", f"source={source}", "scnn.m=4", f"outputs={tmp_path}")
    (fast,) = tmp_path.glob("predictions/*/boxes.csv")
    np.testing.assert_allclose(np.loadtxt(fast, delimiter=",", skiprows=1), plain, atol=0.5)
    assert list((tmp_path / "cache/kernels").iterdir())


@pytest.mark.parametrize("length", [1, 2, 16, 17])
def test_every_frame_gets_one_row(tmp_path, predict, length):
    rows = predict(write_video(tmp_path / "clip.mp4", FRAMES[:length]))
    assert rows[:, 0].tolist() == list(range(length))
    assert (tmp_path / "out/boxes.csv").read_text().startswith("frame,time,x,y,w,h,confidence,visible\n")
    np.testing.assert_array_equal(read_boxes(tmp_path / "out/boxes.csv"), np.where(rows[:, 7:], rows[:, 2:6], np.nan))


def test_a_rotation_tag_a_folder_and_an_iterable_give_the_same_boxes(trained, tmp_path, predict):
    plain = predict(write_video(tmp_path / "plain.mp4", FRAMES))
    turned = predict(write_video(tmp_path / "turned.mp4", np.rot90(FRAMES, 1, (1, 2)), rotation=-90))
    np.testing.assert_array_equal(turned, plain)
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"frames/a&{number}.png")
    np.testing.assert_array_equal(predict(tmp_path / "frames", "frame_rate=25", "dac_xml=true"), plain)
    document = ElementTree.parse(tmp_path / "out/results.xml").getroot()
    images = document.findall("image")
    assert [element.tag for element in document][:3] == ["runtime", "energy", "image"]
    assert [image.findtext("filename") for image in images] == [f"a&{number}.png" for number in range(40)]
    assert int(images[0].findtext("object/bndbox/xmin")) == max(0, round(plain[0, 2]))

    def camera():
        buffer = FRAMES[0].copy()
        for frame in itertools.cycle(FRAMES):
            buffer[:] = frame
            yield buffer

    streamed = itertools.islice(
        scnn.load(trained["checkpoint"], engine="eager", m=4).stream(camera(), frame_rate=25), 32
    )
    np.testing.assert_allclose(list(streamed), plain[:32], atol=0.01)


def test_the_threshold_decides_what_is_visible_and_drawn(trained, tmp_path, predict):
    def red(folder):
        with av.open(str(tmp_path / folder / "annotated.mp4")) as file:
            return max(np.ptp(frame.to_ndarray(format="rgb24"), axis=2).max() for frame in file.decode(video=0)) > 60

    source = write_video(tmp_path / "grey.mp4", FRAMES[:8, :, :, :1].repeat(3, 3))
    rows, threshold = predict(source), trained["presence"]["threshold"]
    assert 0 < threshold < 1 and (rows[:, 7] == (rows[:, 6] >= threshold)).all()
    assert predict(source, "conf=0", out="all")[:, 7].all() and red("all")
    assert not predict(source, "conf=1", out="none")[:, 7].any() and not red("none")


def test_true_times_and_a_video_for_browsers(tmp_path, predict):
    times = [0, 40, 80, 300, 320, 900]
    assert (1000 * predict(write_video(tmp_path / "clip.mp4", FRAMES[:6], times=times))[:, 1]).round().tolist() == times
    with av.open(str(tmp_path / "out/annotated.mp4")) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, stream.width, stream.height) == ("h264", "yuv420p", 96, 76)
        assert [round(1000 * frame.time) for frame in file.decode(stream)] == times
    data = (tmp_path / "out/annotated.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_the_video_says_what_its_colours_mean(tmp_path, predict):
    predict(write_video(tmp_path / "clip.mp4", np.full((2, 64, 64, 3), (0, 200, 0), np.uint8)), "conf=1")
    with av.open(str(tmp_path / "out/annotated.mp4")) as file:
        frame = next(file.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 1)
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.7152 * 200 / 255, abs=1.5)  # BT.709's luma


def test_captions_have_a_backing_keep_apart_and_show_cyrillic():
    def drawn(*captions):
        pixels = np.full((200, 400, 3), 255, np.uint8)
        Canvas.of_rgb(pixels).boxes(((50, 90, 20, 20), (255, 0, 0), caption) for caption in captions)
        return pixels

    def backing(pixels):
        return (pixels == 0).all(2).sum()

    assert backing(drawn("car 1", "car 1", "car 1")) == 3 * backing(drawn("car 1")) > 0
    assert (drawn("дом") != drawn("лес")).any()


@given(st.floats(-60, 160), st.floats(-60, 120))
def test_drawing_on_yuv_gives_what_drawing_on_rgb_gives(x, y):
    pixels = np.full((75, 101, 3), (30, 90, 160), np.uint8)
    before, picture = yuv.from_rgb(pixels), yuv.from_rgb(pixels)
    for canvas in (Canvas.of_rgb(pixels), Canvas.of_yuv(picture, (101, 75))):
        canvas.boxes([((x, y, 30, 20), (255, 0, 0), "car 1")])
        canvas.circle((x, y), 12, (60, 255, 90), line=3)
    (luma, chroma), (wanted_luma, wanted_chroma) = map(yuv.planes_of, (picture, yuv.from_rgb(pixels)))
    assert np.abs(luma.astype(int) - wanted_luma)[:, :75, :101].max() <= 2
    assert np.abs(chroma.astype(int) - wanted_chroma).mean() < 4
    assert (picture != before).any()  # the caption is always inside the frame


def test_a_second_reading_gives_the_same_video(tmp_path, predict, monkeypatch):
    source = write_yuv(tmp_path / "clip.mp4", FRAMES[:20, :74, :94])
    predict(source, "conf=0", out="once")
    monkeypatch.setattr("scnn.inference.frame_store.BUDGET_BYTES", 0)
    predict(source, "conf=0", out="twice")
    assert (tmp_path / "once/annotated.mp4").read_bytes() == (tmp_path / "twice/annotated.mp4").read_bytes()


def test_a_control_character_in_a_name_leaves_the_xml_whole(tmp_path, predict):
    (tmp_path / "frames").mkdir()
    Image.fromarray(FRAMES[0]).save(tmp_path / "frames/a\x01.png")
    predict(tmp_path / "frames", "dac_xml=true")
    assert ElementTree.parse(tmp_path / "out/results.xml").findtext("image/filename") == "a\ufffd.png"


def test_a_broken_video_keeps_its_rows_and_says_where(tmp_path, predict):
    path = write_video(tmp_path / "clip.mp4", FRAMES, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SystemExit) as stop:
        predict(path)
    rows = len(read_boxes(tmp_path / "out/boxes.csv"))
    assert rows > 10 and f"breaks off at frame {rows}" in stop.value.code
    with av.open(str(tmp_path / "out/annotated.mp4")) as file:
        assert len(list(file.decode(video=0))) == rows


def test_nothing_of_the_users_is_overwritten(tmp_path, predict):
    path, boxes = write_video(tmp_path / "clip.mp4", FRAMES[:3]), tmp_path / "out/boxes.csv"
    predict(path)
    before = boxes.read_text()
    (tmp_path / "empty.mp4").touch()
    for source, message in (
        (tmp_path / "empty.mp4", "not a readable video"),
        (tmp_path / "out/annotated.mp4", "overwritten"),
    ):
        with pytest.raises(SystemExit, match=message):
            predict(source)
    assert boxes.read_text() == before
    boxes.write_text(before + "3,0,1,1,1,1,1\n")
    with pytest.raises(SystemExit, match="was edited"):
        predict(path)
    assert len(predict(path, "overwrite=true")) == 3


def test_the_stream_reads_a_bounded_way_ahead(trained):
    taken = itertools.count()
    frames = (FRAMES[number % 40] for number in taken)
    last = list(itertools.islice(scnn.load(trained["checkpoint"], engine="eager", m=4).stream(frames), 200))[-1]
    assert last.frame == 199 and next(taken) < 240


@pytest.mark.parametrize(
    "target",
    [
        {"_target_": "os.mkdir", "_args_": ["{}"]},
        {"_target_": "scnn.network.backbones.ResNet", "depths": {"_target_": "os.mkdir", "path": "{}"}},
        {"_target_": "scnn.network.backbones.resnet.nn.modules.module.torch.os.mkdir", "path": "{}"},
    ],
)
def test_a_checkpoint_runs_no_foreign_code(trained, tmp_path, target):
    stored = torch.load(trained["checkpoint"], weights_only=True)
    stored["scnn"]["spec"]["backbone"] = json.loads(json.dumps(target).replace("{}", str(tmp_path / "made")))
    torch.save(stored, tmp_path / "other.ckpt")
    with pytest.raises(scnn.UserError, match="trust=true"):
        scnn.load(tmp_path / "other.ckpt")
    assert not (tmp_path / "made").exists()


def test_no_command_builds_a_checkpoints_foreign_part(trained, tmp_path):
    stored = torch.load(trained["checkpoint"], weights_only=True)
    del stored["scnn"]["run"]["lineage"]
    stored["scnn"]["run"]["data"]["planted"] = {"_target_": "os.mkdir", "path": str(tmp_path / "made")}
    torch.save(stored, path := tmp_path / "other.ckpt")
    for words in (["evaluate", f"checkpoint={path}", "data=demo", "data.clips=3"], ["train", *QUICK, f"init={path}"]):
        assert "trust=true" in refusal(*words, f"outputs={tmp_path}")
    assert len(list(scnn.load(path, engine="eager").stream(FRAMES[:2]))) == 2  # a prediction needs no dataset
    assert not (tmp_path / "made").exists()


def test_a_runs_own_folder_names_no_code(trained, tmp_path):
    words = ["train", *QUICK, "scnn.m=null", "wandb.mode=disabled", f"outputs={tmp_path}"]
    call(*words)
    (path,) = tmp_path.glob("runs/*/checkpoints/best.ckpt")
    stored = torch.load(path, weights_only=True)
    stored["scnn"]["spec"]["backbone"] = {"_target_": "os.mkdir", "path": str(tmp_path / "made")}
    torch.save(stored, path)
    call(*words, "scoring.every=[1]")
    assert not (tmp_path / "made").exists()


def test_files_that_are_no_checkpoints(trained, tmp_path):
    stored = torch.load(trained["checkpoint"], weights_only=True)
    stored["scnn"]["format"] = 99
    torch.save(stored, tmp_path / "newer.ckpt")
    torch.save({"a": torch.ones(1)}, tmp_path / "weights.pt")
    (tmp_path / "cut.ckpt").write_bytes(trained["checkpoint"].read_bytes()[:5000])
    for name, reason in (
        ("newer.ckpt", "format 99"),
        ("weights.pt", "not an scnn"),
        ("cut.ckpt", "damaged"),
        (".", "folder"),
    ):
        assert reason in refusal("evaluate", f"checkpoint={tmp_path / name}")
    assert "checkpoint= is required" in refusal("evaluate")


def test_loading_and_streaming_need_no_training_library(trained):
    code = (
        f"import sys, numpy, scnn; detector = scnn.load({str(trained['checkpoint'])!r});"
        "list(detector.stream(numpy.zeros((2, 9, 9, 3), 'uint8')));"
        "print([name for name in ('pytorch_lightning', 'hydra', 'wandb') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
