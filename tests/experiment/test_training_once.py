import json
import shutil
from pathlib import Path

import pytest
import torch
from commands import QUICK, call, curve, results

from scnn.model.checkpoint import Checkpoint

WORDS = ["train", *QUICK, "wandb.mode=disabled"]


def stamps(folder, pattern="runs/*/checkpoints/*.ckpt"):
    return {path: path.stat().st_mtime_ns for path in folder.glob(f"outputs/{pattern}")}


def test_an_scnn_learns_on_snippets_alone(elsewhere):
    call(
        *WORDS,
        "data.clips=40",
        "size.height=48",
        "size.width=48",
        "trainer.limit_train_batches=1.0",
        "trainer.check_val_every_n_epoch=4",
        "head=grid",
        "head.stride=8",
        "recipe.per_frame_share=0",
        "scnn.m=3",
        "scnn.N=4",
        "recipe.batch_snippets=8",
        "trainer.max_epochs=4",
        "recipe.lr=0.005",
    )
    (result,) = results(elsewhere / "outputs")
    assert result["hit_rate"] > 40 > 10 > result["blind"]["mean_box"]["hit_rate"]


def test_training_on_crops_finds_the_target_in_whole_frames(elsewhere, capsys):
    whole = ["size.height=96", "size.width=96", "head=grid", "scnn.m=null", "trainer.limit_train_batches=1.0"]
    call(*WORDS, *whole, "data.clips=30", "recipe=crops", "recipe.crop=32", "recipe.lr=0.01", "trainer.max_epochs=5")
    (result,) = results(elsewhere / "outputs")
    printed = capsys.readouterr().out
    assert result["hit_rate"] > 50 and "WARNING" not in printed


def test_a_run_that_learns_nothing_says_so(elsewhere, capsys):
    call(*WORDS, "recipe.lr=1e-9", "size.height=16", "size.width=16")
    assert "no better than a trivial baseline. Likely cause: the target is only" in capsys.readouterr().out


def test_another_engine_or_scoring_measures_again_and_keeps_both(elsewhere, capsys):
    call(*WORDS)
    before, (first,) = stamps(elsewhere), results(elsewhere / "outputs")
    call(*WORDS, "engine=compiled", "scoring.every=[1,2]")
    (second,) = results(elsewhere / "outputs")
    assert (second["engine"], len(second["points"])) == ("kernels", 2)
    assert second["mean_iou"] == pytest.approx(first["mean_iou"], abs=0.01)
    call(*WORDS)
    assert "already finished" in capsys.readouterr().out and results(elsewhere / "outputs") == [first]
    assert stamps(elsewhere) == before and len(list(elsewhere.rglob("result.json"))) == 2


def test_other_hardware_measures_again(elsewhere, monkeypatch):
    call(*WORDS, "scnn.m=null")
    before = stamps(elsewhere)
    monkeypatch.setattr("scnn.engine.hardware.describe", lambda _: "another machine")
    call(*WORDS, "scnn.m=null")
    assert results(elsewhere / "outputs")[0]["hardware"] == "another machine" and stamps(elsewhere) == before


def test_accuracy_outlives_a_failed_timing(elsewhere, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("scnn.experiment.measurement.run_contest", lambda *_: 1 / 0)
        call(*WORDS, "scnn.m=null")
    (saved,) = (json.loads(path.read_text()) for path in elsewhere.glob("outputs/runs/*/untimed*.json"))
    monkeypatch.setattr("scnn.experiment.measurement.Measurement.accuracy", None)
    call(*WORDS, "scnn.m=null")
    assert results(elsewhere / "outputs")[0]["mean_iou"] == saved["mean_iou"]


def test_force_trains_again_the_pretraining_too(elsewhere):
    call(*WORDS)
    before = stamps(elsewhere, "**/*.ckpt")
    call(*WORDS, "force=true")
    after = stamps(elsewhere, "**/*.ckpt")
    assert len(before) == 3 and all(after[path] > stamp for path, stamp in before.items())


def test_a_shared_pretraining_gives_what_a_run_gives_alone(elsewhere, capsys):
    words = [*WORDS, "trainer.max_epochs=2", "trainer.log_every_n_steps=1"]
    call(*words, "scnn.m=2", "outputs=shared")
    for folder in ("shared", "alone"):
        call(*words, "scnn=fast", "scnn.m=4", "loss.fit=1", f"outputs={folder}")
    assert capsys.readouterr().out.count("reuses the pretraining") == 1
    shared, alone = (results(elsewhere / folder)[-1] for folder in ("shared", "alone"))
    assert curve(shared, "train/loss") == curve(alone, "train/loss") and list(curve(alone, "lr")) == list(range(14))
    assert [value > 0 for value in curve(shared, "train/fit").values()] == [False] * 10 + [True] * 4
    torch.testing.assert_close(
        *(Checkpoint.read(r["folder"] / "checkpoints/last.ckpt").weights for r in (shared, alone))
    )


@pytest.mark.parametrize("saved", ["stages/*/last.ckpt", "stages/*/handover.*", "stages/*/handover.ckpt"])
def test_a_kill_just_after_a_checkpoint_drops_no_row(elsewhere, monkeypatch, saved):
    """The copy holds what a kill would leave: nothing that is written on the way out."""
    replace = Path.replace

    def copy_once_saved(path, target):
        moved = replace(path, target)
        if Path(target).match(saved) and not Path("killed").exists():
            shutil.copytree("outputs", "killed", symlinks=True)
        return moved

    words = [*WORDS, "trainer.max_epochs=2", "trainer.check_val_every_n_epoch=2", "trainer.log_every_n_steps=1"]
    monkeypatch.setattr(Path, "replace", copy_once_saved)
    call(*words)
    call(*words, "outputs=killed")
    whole, resumed = (curve(results(elsewhere / folder)[0], "train/loss") for folder in ("outputs", "killed"))
    assert resumed == whole and list(whole) == list(range(14))
