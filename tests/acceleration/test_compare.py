"""Agreement against speed, without labels."""

import shlex
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import torch
from commands import call, refusal
from footage import write_video
from networks import Moody
from torch import nn

import scnn
from scnn.agreement.outputs import agreement_for, as_detections
from scnn.comparison.samples import Samples

MODEL = """
import torch

def build(side):
    blur = torch.nn.Conv2d(3, 2, side, padding=side // 2, bias=False)
    torch.nn.init.constant_(blur.weight, 1 / (3 * side**2))
    return blur

def boxes(maps):
    places = [(frame[0] > 0.9).nonzero().flip(1) for frame in maps]
    return [{"boxes": torch.cat([bright.amin(0), bright.amax(0) + 1])[None]} for bright in places]
"""


@pytest.fixture
def video(elsewhere):
    """A bright square that jumps to and fro in every frame, which no interpolation can guess."""
    frames = np.zeros((70, 64, 96, 3), np.uint8)
    frames[0::2, 8:20, 8:20] = frames[1::2, 8:20, 24:36] = 255
    return write_video(elsewhere / "a video.mp4", frames)


def score(found, reference, threshold=0.5):
    found, reference = (as_detections(outputs, len(outputs)) for outputs in (found, reference))
    agreement = agreement_for(reference, threshold)
    tallies = list(map(agreement.tally, found, reference))
    return agreement.score(sum(tallies[1:], tallies[0]))


def test_each_kind_of_output_has_its_measure():
    box, near, far = [0, 0, 10, 10], [1, 0, 11, 10], [6, 0, 16, 10]
    reference = [{"boxes": [box, box], "scores": [0.9, 0.4], "labels": [1, 1]}, {"boxes": [box], "labels": [1]}]
    found = [{"boxes": [near, near], "labels": [1, 1]}, {"boxes": [far, box], "labels": [1, 2]}]
    assert score(found, reference) == pytest.approx(100 * 2 * 1 / (4 + 2))
    assert score([{"boxes": [near]}], {"boxes": torch.tensor([[box]])}) == 100
    with pytest.raises(scnn.UserError, match=r"torch.float32 \[2\], torch.int64 \[2\]"):
        as_detections((torch.ones(2), torch.arange(2)), 2)
    assert score([{"boxes": []}], [{"boxes": []}]) is None
    labels = torch.tensor([[[0, 0, 0, 7]], [[0, 0, 7, 7]]])
    assert score(labels, labels[[1, 1]]) == pytest.approx(100 * (4 / 5 + 3 / 4) / 2)
    assert score(1.25 * torch.ones(2, 3), torch.ones(2, 3)) == pytest.approx(75)


def test_samples_are_spread_over_the_video(tmp_path):
    path = write_video(tmp_path / "long.mkv", [np.full((16, 16, 3), number // 2, np.uint8) for number in range(400)])
    stretches = list(Samples(str(path), 2).read((8, 8), False))
    assert [(len(frames), 2 * int(frames[0].pixels[0, 0, 0])) for frames in stretches] == [(64, 68), (64, 268)]


def test_samples_of_a_trimmed_video_go_by_the_frames_that_it_shows(tmp_path):
    with av.open(str(tmp_path / "trimmed.mp4"), "w") as file:
        stream = file.add_stream("libx264", 25, width=16, height=16)
        for time in range(-30, 70):  # an edit list hides those before 0, as after `ffmpeg -ss ... -c copy`
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 30 + time, np.uint8))
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    samples = Samples(str(tmp_path / "trimmed.mp4"), 6)
    assert samples.total == 70 and [len(frames) for frames in samples.read((8, 8), False)] == [64]


def test_a_model_file_ends_with_a_line_that_works(video, capsys):
    Path("mine").mkdir()
    Path("mine/square.py").write_text(MODEL)
    Path("mine/a model.yaml").write_text("\ufeff_target_: square.build\r\nside: 3\r\npostprocess: square.boxes\r\n")
    call("compare", "model=mine/a model.yaml", f"source={video}", "engine=eager", "out=found")
    printed, rows = capsys.readouterr().out, pd.read_csv("found/comparison.csv").set_index(["method", "detect_every"])
    assert rows["agreement"]["The original model"].round().tolist() == [100, 50, 50, 50]
    assert rows["agreement"]["SCNN, m=4", 1] == rows["agreement"]["Sparse, threshold 20, margin 1", 1] == 100
    assert "Agreement is not accuracy" in " ".join(printed.split()) and Path("found/frontier.png").stat().st_size
    assert printed.splitlines()[-1] == rows["usage"][rows["fps"].where(rows["agreement"] >= 95).idxmax()]
    for line in rows["usage"][:, 2]:
        names = {"scnn": scnn, "model": nn.Conv2d(3, 2, 3), "example": torch.rand(1, 3, 16, 16)}
        exec(line, names)
        assert names["fast"](names["example"]).shape == (1, 2, 14, 14)


def test_the_function_takes_a_module_and_writes_nothing(video):
    sizes = set()

    def preprocess(pixels):
        sizes.add((pixels.dtype, *pixels.shape[1:]))
        return pixels / 64

    rows = scnn.compare(Moody(), video, preprocess=preprocess, width=48, engine="eager")
    assert sizes == {(torch.uint8, 3, 32, 48)} and list(Path().iterdir()) == [Path(video.name)]
    assert rows["agreement"][0] == 100 and rows["speedup"][0] == 1 and "relative error" in rows.attrs["caption"]
    for _, row in rows.iterrows():
        assert row["best"] == (not (rows["agreement"][rows["fps"] > row["fps"]] >= row["agreement"]).any())


def test_a_model_that_its_copy_cannot_stand_for_is_refused(video):
    class Remembering(nn.Sequential):
        level = 0.0

        def forward(self, frames):
            return self[0](frames) * self.level

    model = Remembering(nn.Conv2d(3, 2, 3))
    model[0].register_forward_hook(lambda layer, inputs, output: setattr(model, "level", inputs[0].mean().item()))
    with pytest.raises(scnn.UserError, match="not a closure"):
        scnn.compare(model, video, engine="eager")


def test_a_short_video_leaves_the_snippets_out(elsewhere):
    video = write_video(
        elsewhere / "short.mp4", np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype="u1")
    )
    rows = scnn.compare(nn.Conv2d(3, 2, 3), video, engine="eager")
    assert len(rows) == 8 and "SCNN, m=8 is left out: a snippet takes 16 frames" in rows.attrs["caption"]


def test_a_checkpoints_line_is_a_command(trained, elsewhere):
    video = next(trained["root"].glob("**/*.mp4"))
    rows = scnn.compare(trained["checkpoint"], video, engine="eager", conf=0)
    assert rows["agreement"][0] == 100 and {"Whole frames on the fast path", "SCNN, m=8"} < set(rows["method"])
    for method in ("Whole frames on the fast path", "SCNN, m=4", "Sparse, threshold 20, margin 1"):
        _, *words = shlex.split(rows["usage"][rows["method"] == method].iloc[-1])
        call(*words, "video=false", f"out={method}")
        assert Path(method, "boxes.csv").read_text().count("\n") == 41


@pytest.mark.parametrize(
    "text,words,message",
    [
        ("", [], "needs a _target_"),
        ("_target_: [", [], "is not a YAML file"),
        ("_target_: nowhere.build", [], "cannot import model._target_"),
        ("_target_: torch.nn.Identity\npostprocess: builtins.str", [], "for 2 frames: a str"),
        ("{_target_: torch.nn.Linear, in_features: 2, out_features: 2}", [], "fails on the video"),
        ("_target_: torch.nn.Identity\nweights_file: gone.pt", [], "gone.pt: no such file"),
        ("_target_: torch.nn.Identity", ["checkpoint=best.ckpt"], "either checkpoint=FILE or model="),
        ("_target_: torch.nn.Identity", ["samples=0"], "samples must be positive"),
    ],
)
def test_mistakes_are_named(video, text, words, message):
    Path("model.yaml").write_text(text)
    assert message in refusal("compare", "model=model.yaml", f"source={video}", *words)
