import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, ROOT, call, refusal, results
from footage import write_dataset, write_video

from scnn.data import demo

TINY = [
    "size=demo",
    "backbone.depths=[1,1]",
    "size.channels=0.125",
    "size.height=32",
    "size.width=32",
    "rounds=2",
    "baseline=quick",
    "device=cpu",
]


def test_inspect(tmp_path, capsys):
    root = write_dataset(tmp_path / "mes vidéos")
    words = ["inspect", "data=videos", f"data.root={root}", f"outputs={tmp_path}", "json=true"]
    call(*words)
    found = json.loads(capsys.readouterr().out)
    assert (found["sequences"], found["frames"], found["categories"]) == (3, 72, {"boat": 24, "car": 48})
    assert found["absent"] == sum(path.read_text().count("nan,nan,nan,nan") for path in root.rglob("*.txt"))
    errors = list(found["reconstruction_error"].values())
    assert errors == sorted(errors, reverse=True) and errors[0] > 1 and errors[-1] == 0
    assert {path.name for path in tmp_path.glob("inspect/*/[!.]*")} == {"contact_sheet.png", "figure1.png"}
    (root / "car/clip0.txt").write_text("1,2,3,4\n")
    (root / "boat/clip1.mp4").write_bytes(b"")
    assert "2 problem" in refusal(*words)
    assert len(json.loads(capsys.readouterr().out)["problems"]) == 2


@pytest.mark.parametrize("pan", [0, 3])
def test_inspect_advises(elsewhere, capsys, pan):
    scene = demo.render("car", 0, 1)[0][0].repeat(8, 0).repeat(8, 1)[:432]
    write_video(elsewhere / "clips/a.mp4", [np.roll(scene, 8 * pan * step, 1) for step in range(17)])
    (elsewhere / "clips/a.txt").write_text(
        "".join(f"{100 + step},{100 + 40 * pan * (step % 2)},8,14\n" for step in range(17))
    )
    call("inspect", "data=videos", "data.root=clips")
    printed = capsys.readouterr().out
    assert f"The camera {'moves' if pan else 'is fixed'}" in printed and "No problems found" not in printed
    assert "only 4 by 7.3 px at the input of 384x224" in printed and f"every 2: {52.9 if pan else 100.0}" in printed
    command = printed.splitlines()[-1]
    fixed = "size.height=448 size.width=768 head.stride=8 scheme=sparse detect_every=4"
    assert command.endswith(f"scnn train data=videos data.root=clips {'scheme=follow' if pan else fixed}")


@pytest.mark.parametrize("folder,footage", [("uav", "drone"), ("shuttle", "shuttle"), ("people", "People")])
def test_inspect_advises_what_the_readme_does(real_data, tmp_path, capsys, folder, footage):
    for video in sorted((real_data / folder).rglob("*.mp4"))[1::6]:
        for path in video.parent.glob(f"{video.stem}.*"):
            (tmp_path / path.name).symlink_to(path)
    call("inspect", "data=videos", f"data.root={tmp_path}", f"outputs={tmp_path}/out", "quick=true", "json=true")
    advised = re.search(rf"\|[^|]*{footage}[^|]*\| `(.*?)`", (ROOT / "README.md").read_text())[1]
    assert json.loads(capsys.readouterr().out)["command"].endswith(f"{tmp_path} {advised}")


def test_a_folder_that_is_named_as_a_key_is_no_group(elsewhere, capsys):
    for name in ("outputs", "seed", "input"):
        (elsewhere / name).mkdir()
    call("train", *QUICK, "--config-dir", ".", "outputs=it's second", "seed=3", "scnn.m=null")
    assert [result["seed"] for result in results(elsewhere / "it's second")] == [3]
    _, _, folder = shlex.split(re.search("wandb sync .*", capsys.readouterr().out)[0])
    assert Path(folder).is_dir()


def test_benchmark_rows(tmp_path, capsys):
    call(
        "benchmark",
        *TINY,
        "scnn.m=4",
        "scnn.rule=moments,projection",
        "detect_every=1,2",
        "json=true",
        f"outputs={tmp_path}",
    )
    rows = json.loads(capsys.readouterr().out)
    assert [(row["backbone"], row["rule"], row["ceiling"]) for row in rows[::2]] == [
        ("resnet18", "moments", 16 / 6),
        ("resnet18", "projection", 16 / 5),
    ]
    assert rows[1]["ceiling"] == 2 * rows[0]["ceiling"]
    for row in rows:
        assert row["speedup"] == pytest.approx(row["fps"] / row["per_frame_fps"])
        assert sum(row["stages"].values()) == pytest.approx(1) and row["peak_memory_mb"] > 0
        assert row["latency_ms"] == pytest.approx((16 * row["detect_every"] - 1) * 1000 / 30 + row["compute_ms"])


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_headline_is_against_the_fastest_peer(tmp_path, capsys, precision):
    call("benchmark", *TINY, "scnn.m=4", "peers=true", f"precision={precision}", "json=true", f"outputs={tmp_path}")
    (row,) = json.loads(capsys.readouterr().out)
    assert row["precision"] == precision and row["peer"].startswith(("ONNX Runtime", "OpenVINO"))
    assert row["speedup"] == pytest.approx(row["fps"] / max(row["peer_fps"], row["per_frame_fps"]))
    assert "openvino" in sys.modules and "openvino_telemetry" not in sys.modules


def test_benchmark_of_a_checkpoints_training_step(trained, tmp_path, capsys):
    call(
        "benchmark",
        f"checkpoint={trained['checkpoint']}",
        "scnn.m=8",
        "mode=training",
        "rounds=2",
        f"outputs={tmp_path}",
    )
    assert "resnet18 m=8/16 moments" in capsys.readouterr().out
