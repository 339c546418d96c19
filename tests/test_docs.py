"""The examples in the docs run as they are written, training aside, which is cut short."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from commands import ANY_BACKBONE, ROOT, call, refusal, results
from footage import write_video

import scnn
from scnn.data import demo
from scnn.inference.export import graph_inputs
from scnn.model.checkpoint import Checkpoint


@pytest.fixture
def run_page(trained, tmp_path, elsewhere):
    shutil.copy(trained["checkpoint"], "best.ckpt")
    shutil.copytree(trained["root"], "clips")
    write_video(tmp_path / "flight.mp4", demo.render("car", 3, 16)[0])

    def run(page):
        names = {}
        for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            if file := re.match(r"# (\S+\.\w+)\n", code):
                Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(file[1]).write_text(code)
            elif language == "python":
                exec(code, names)
            else:
                for _, command, *words in map(shlex.split, code.splitlines()):
                    call(command, *words, *[*ANY_BACKBONE, "wandb.mode=disabled"] * (command == "train"))
        return names

    return run


def test_python_api(run_page):
    assert run_page("python.md")["detection"].frame == 15


def test_your_own_model(run_page):
    assert run_page("own_model.md")["rows"]["agreement"][0] == 100


def test_adding_a_backbone(run_page):
    run_page("backbones.md")
    (result,) = results(Path("outputs"))
    words = ["predict", f"checkpoint={result['folder']}/checkpoints/best.ckpt", "source=flight.mp4", "out=found"]
    assert result["backbone"] == "shallow" and "trust=true" in refusal(*words)
    call(*words, "trust=true", "--config-dir", "mine")
    assert Path("found/boxes.csv").read_text().count("\n") == 17


def test_prediction_and_the_numpy_extraction(run_page):
    boxes = run_page("prediction.md")["boxes"]
    wanted = np.array(
        list(scnn.load("best.ckpt", m=8, rule="moments", device="cpu", engine="eager").stream("flight.mp4"))
    )
    np.testing.assert_allclose(
        demo.SIDE * np.c_[boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, 2:4]], wanted[:, 2:6], atol=0.01
    )


@pytest.mark.parametrize("m,count", [(4, 16), (None, 3)])
def test_the_other_exports(trained, tmp_path, m, count):
    call(
        "export", f"checkpoint={trained['checkpoint']}", f"scnn.m={m}", "scnn.rule=projection", f"out={tmp_path}/a.onnx"
    )
    detector, frames = (
        Checkpoint.read(trained["checkpoint"]).detector(m=m, rule="projection"),
        255 * torch.rand(count, 3, 32, 32),
    )
    inputs = {name: value.numpy() for name, value in graph_inputs(detector, frames).items()}
    (boxes,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, inputs)
    np.testing.assert_allclose(boxes, detector(frames[None])[0].detach(), atol=1e-4)
    assert str(ROOT).encode() not in (tmp_path / "a.onnx").read_bytes()
