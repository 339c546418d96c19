"""No command loses a file, and a damaged one is rebuilt or named."""

import errno
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import QUICK, call, refusal, results, wait_for
from filelock import FileLock
from footage import write_dataset, write_video

from scnn.data import demo

TRAIN = ["train", *QUICK, "wandb.mode=disabled"]
FRAMES = demo.render("car", 7, 40)[0]


@pytest.fixture
def commands(elsewhere, trained):
    write_video(elsewhere / "a.mp4", FRAMES[:5])
    checkpoint = f"checkpoint={trained['checkpoint']}"
    return {
        "report": ["report", f"outputs={trained['folder']}", "out=out", "wandb.mode=disabled"],
        "predict": ["predict", checkpoint, "source=a.mp4", "out=out", "dac_xml=true", "engine=eager"],
        "evaluate": ["evaluate", checkpoint, "out=out"],
        "export": ["export", checkpoint, "out=out/a.onnx"],
        "inspect": ["inspect", *trained["overrides"][:3], "out=out"],
    }


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*.*")}


@pytest.mark.parametrize(
    "command,name",
    [
        ("report", "report.md"),
        ("report", "table1.tex"),
        ("predict", "annotated.mp4"),
        ("predict", "results.xml"),
        ("evaluate", "success.png"),
        ("export", "a.onnx"),
        ("inspect", "figure1.png"),
    ],
)
def test_only_scnns_own_unchanged_files_are_replaced(commands, command, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert name in refusal(*commands[command]) and contents() == {name: b"mine"}
    call(*commands[command], "overwrite=true")
    assert contents()[name] != b"mine"
    if command != "export":
        call(*commands[command])
    Path("out", name).write_text("edited")
    assert "was edited" in refusal(*commands[command]) and contents()[name] == b"edited"


def test_stale_files_go_unless_they_were_edited(commands):
    call(*commands["predict"])
    Path("out/results.xml").write_text("edited")
    write_video(Path("b.mp4"), FRAMES[:3])
    call(*commands["predict"], "source=b.mp4", "video=false", "dac_xml=false")
    assert set(contents()) == {"boxes.csv", "results.xml"} and contents()["results.xml"] == b"edited"


def test_a_failed_rerun_keeps_the_good_result_and_its_own_part(commands):
    call(*commands["predict"])
    good, path = contents(), write_video(Path("b.mp4"), FRAMES, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "out/partial/boxes.csv" in refusal(*commands["predict"], "source=b.mp4")
    assert contents() == good and contents("out/partial")["boxes.csv"].count(b"\n") > 10


def test_a_second_run_is_kept_out_and_a_killed_one_harms_nothing(commands):
    call(*commands["predict"])
    good = contents()
    write_video(Path("long.mp4"), [FRAMES[number % 40, :16, :16] for number in range(6000)])
    first = subprocess.Popen([sys.executable, "-m", "scnn", *commands["predict"], "source=long.mp4"])
    try:
        wait_for(Path("out/.scnn-unfinished/boxes.csv").exists)
    finally:
        first.kill()
        first.wait()
    assert contents() == good
    with FileLock("out/.scnn.lock"):
        assert "another scnn command" in refusal(*commands["predict"])
    call(*commands["predict"])


def test_the_cache_can_be_deleted_or_damaged(elsewhere, capsys):
    def again():
        call(*TRAIN)
        assert "already finished" in capsys.readouterr().out

    call(*TRAIN)
    shutil.rmtree("outputs/cache")
    again()
    for path in [*Path("outputs/cache/index").iterdir(), *Path("outputs/cache/frames").glob("*.rgb")]:
        path.write_bytes(path.read_bytes()[:100])
    again()


def test_a_runs_damaged_files_are_rebuilt_or_named(elsewhere):
    def cut(name):
        (folder / name).write_bytes((folder / name).read_bytes()[:40])

    call(*TRAIN)
    (first,) = results(Path("outputs"))
    folder = first["folder"]
    for name in ("result.json", "training.json"):
        cut(name)
        call(*TRAIN)
        assert results(Path("outputs"))[0]["mean_iou"] == first["mean_iou"]
    (folder / "checkpoints/best.ckpt").rename("best.ckpt")
    assert "best.ckpt: no such file" in refusal(*TRAIN)
    Path("best.ckpt").rename(folder / "checkpoints/best.ckpt")
    cut("checkpoints/last.ckpt")
    (folder / "training.json").unlink()
    message = refusal(*TRAIN)
    assert "last.ckpt is damaged" in message and "force=true" in message and "\n" not in message


def test_a_failed_checkpoint_write_is_named(elsewhere, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", full)
    assert ".ckpt: No space left" in refusal(*TRAIN, "recipe.per_frame_share=0") and not results(Path("outputs"))


TOO_MUCH = [
    "seed=range(1000000000)",
    "seed=range(1000000000) -m",
    "seed=range(1000) scnn.m=range(1,9) -m",
    "data.clips=100000000",
    "size.height=4096 size.width=4096 size.hidden=4096",
    "size.height=1024 size.width=1024 size.hidden=4096 head=single_cell",
    "data=videos data.root=clips size=demo",
]
TRAIN_EACH = """
import sys
from scnn.cli.main import main

for words in sys.argv[1:]:
    try:
        main(["train", *words.split()])
    except SystemExit as stop:
        print(stop.code)
"""


def test_too_much_is_refused_in_little_memory(elsewhere):
    (write_dataset(elsewhere / "clips") / "car/clip0.txt").write_text("1,2,3,4\n" * 7_500_000)
    ended = subprocess.run(
        [sys.executable, "-c", TRAIN_EACH, *TOO_MUCH],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6_000_000 << 10,) * 2),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not ended.stderr
    for words, line in zip(TOO_MUCH, ended.stdout.splitlines(), strict=True):
        assert line.startswith("error: ") and ("limit" in line or "must be from" in line), words


def test_a_path_is_text(commands):
    Path("a.mp4").rename("t${x.mp4")
    call(*commands["predict"], "source=t${x.mp4", "out=o${oc.env:HOME}")
    assert Path("o${oc.env:HOME}/boxes.csv").exists()
    write_dataset(Path("d${oc.env:HOME}\\${"))
    call(*TRAIN, "data=videos", "data.root=d${oc.env:HOME}\\${", "size=demo", "engine=eager", "scnn.m=null")
    assert results(Path("outputs"))[0]["data_root"] == "d${oc.env:HOME}\\${"
    assert "outputs=o${x" in refusal(*TRAIN, "outputs=o${x")
