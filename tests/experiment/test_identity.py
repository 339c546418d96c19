"""What makes a command train again. A run's folder is its identity, so nothing here needs a training."""

import importlib
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml
from commands import QUICK, ROOT, runs
from footage import write_dataset

from scnn import provenance
from scnn.errors import UserError
from scnn.experiment.config.schema import flatten


@pytest.fixture
def folder(elsewhere):
    write_dataset(elsewhere / "mes vidéos, 2 (a)")

    def of(*overrides):
        (run,) = runs("data=videos", "data.root=mes vidéos, 2 (a)", "size=small", "backbone.weights=null", *overrides)
        return run.folder

    return of


@pytest.mark.parametrize(
    "first,second",
    [
        ("", "wandb.project=other workers=3 engine=eager scoring.every=[2] trainer.accelerator=cpu"),
        ("scnn.m=null", "scnn.m=null scnn.rule=moments loss.fit=2"),
        ("loss.coord=2 size.channels=1 trainer.gradient_clip_val=5", "loss.coord=2.0 trainer.gradient_clip_val=5.0"),
        ("recipe.epochs=3", "trainer.max_epochs=3"),
        ("data.split=auto", "data.split=time"),
    ],
)
def test_the_same_training_is_the_same_run(folder, first, second):
    assert folder("size.channels=1", *first.split()) == folder("size.channels=1.0", *second.split())


def test_each_real_change_is_another_run(folder, elsewhere):
    changes = ("seed=0", "seed=1", "loss.fit=1", "recipe.epochs=3", "data.split=video", "size=demo", "scnn.m=7")
    changes += ("trainer.limit_train_batches=1", "trainer.limit_train_batches=1.0")
    folders = [folder(change) for change in changes]
    stored = torch.load(ROOT / "tests/stored/format2/scnn/checkpoints/best.ckpt", weights_only=True)
    for shift in (0, 1):
        stored["state_dict"]["detector.head.anchors"] += shift
        torch.save(stored, "start.ckpt")
        folders.append(folder("init=start.ckpt"))
    (elsewhere / "mes vidéos, 2 (a)/car/clip0.txt").write_text("1,1,9,9\n" * 24)
    assert len({*folders, folder()}) == len(folders) + 1


def test_a_copy_of_a_dataset_is_the_same_run(folder, elsewhere):
    shutil.copytree(elsewhere / "mes vidéos, 2 (a)", "copy", copy_function=shutil.copyfile)
    assert folder("data.root=copy") == folder()


def test_an_edit_to_a_loss_or_to_what_it_imports_is_a_new_run_and_a_comment_is_not(folder, elsewhere, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (elsewhere / "term.py").write_text("from power import POWER\ndef size(m): return m.boxes.abs().mean() ** POWER\n")
    folders = []
    for code in ("POWER = 1", '"""Why."""\n\nPOWER=( 1 )  # and how'):
        (elsewhere / "power.py").write_text(code)
        folders.append(folder(term := "loss.terms.size={_target_:term.size}"))
    (elsewhere / "power.py").write_text("POWER = 2")
    with pytest.raises(UserError, match="has changed since it was imported"):
        folder(term)
    importlib.reload(sys.modules["power"])
    assert folders[0] == folders[1] != folder(term)


@pytest.mark.parametrize("addition,is_same", [("# A comment.", True), ("EDITED = True", False)])
def test_an_edit_to_scnns_own_loss_is_a_new_run_and_a_comment_is_not(folder, monkeypatch, addition, is_same):
    before, digest, original = folder(), provenance.code_digest, provenance.PACKAGE / "tasks/box/criterion.py"
    Path("edited.py").write_text(original.read_text() + addition)
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "code_digest", lambda path: digest(Path("edited.py") if path == original else path))
        provenance.package_code.cache_clear()
        after = folder()
    provenance.package_code.cache_clear()
    assert (after == before) == is_same


def test_the_resolved_config_is_the_one_that_is_saved(trained):
    saved = yaml.safe_load((trained["folder"] / "config.yaml").read_text())
    assert [key for key, value in flatten(saved).items() if value == "auto"] == []
    words = [*QUICK, *trained["overrides"], "scnn.m=null", "trainer.max_epochs=15", "wandb.mode=disabled"]
    (run,) = runs(*words, f"outputs={trained['folder'].parents[1]}")
    assert asdict(run.config) == saved and run.folder == trained["folder"]
