"""Every part replaced from outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from commands import ANY_BACKBONE, QUICK, ROOT, SHORTCUTS, call, curve, refusal, results
from footage import write_video

from scnn.data import demo
from scnn.errors import UserError
from scnn.training.module import DetectorModule

WORDS = ["train", *QUICK, "wandb.mode=disabled", "trainer.log_every_n_steps=1"]
OWN_PARTS = """
from dataclasses import replace

import torch
from torch import nn

import scnn
from scnn.schemes import Scheme
from scnn.tasks.box import BoxTask
from scnn.tasks.box.evaluator import BoxEvaluator


class Closeness(BoxEvaluator):
    objective = "closeness"

    def score(self, predictions, threshold):
        errors = torch.cat([(found.boxes - labels.targets)[:, :2].norm(dim=1) for labels, found in predictions])
        scores = super().score(predictions, threshold)
        return replace(scores, others=scores.others | {"closeness": 100 - 100 * errors.nanmean().item()})


class Centres(BoxTask):
    def __init__(self):
        super().__init__()
        self.evaluator = Closeness(degree=2)


class WithoutEvaluator(BoxTask):
    def __init__(self):
        super().__init__()
        del self.evaluator


class WithoutItsScore(BoxTask):
    def __init__(self):
        super().__init__()
        self.evaluator.objective = "closeness"


class WithAFaultyScore(BoxTask):
    def __init__(self):
        super().__init__()
        self.evaluator.score = lambda predictions, threshold: {}["hits"]


class OfAnEarlierRelease(BoxTask):
    def score(self, predictions):
        return {}


class Eights(Scheme):
    span = 8


class Dimmed:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, frames, targets, seed):
        return frames * self.factor, targets


class Floor(nn.Module):
    def forward(self, features):
        return features.clamp_min(-1.0) if features.isfinite().all() else features  # fx cannot trace this


def ceiling(features):
    return -(-features).clamp_min(-3.0)


scnn.register_rule(Floor, rule="moments")(lambda layer, form: scnn.maximum(form, -1.0))
scnn.register_rule(ceiling, rule="moments")(lambda _, form: scnn.maximum(form.affine(-1.0), -3.0).affine(-1.0))


class Floored(nn.Module):
    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), Floor())
        self.late = nn.Sequential(nn.Conv2d(8, 8, 2, 2), nn.ReLU(), nn.Conv2d(8, 8, 2, 2))

    def forward(self, frames):
        return self.late(ceiling(self.early(frames)))
"""


@pytest.fixture
def own(elsewhere):
    (elsewhere / "mine").mkdir()
    (elsewhere / "mine/parts.py").write_text(OWN_PARTS)

    def run(group, text, *words):
        (elsewhere / "mine" / group).mkdir()
        (elsewhere / "mine" / group / "own.yaml").write_text(text)
        quick = ANY_BACKBONE if group == "backbone" else QUICK
        call("train", *quick, *WORDS[-2:], "--config-dir", "mine", f"{group}=own", *words)
        return results(elsewhere / "outputs")[0]

    return run


def best(result):
    return result["folder"] / "checkpoints/best.ckpt"


@pytest.mark.parametrize(
    "task,reason",
    [
        ("WithoutEvaluator", "self.evaluator must be a scnn.tasks.Evaluator"),
        ("WithoutItsScore", "names the score 'closeness'"),
        ("WithAFaultyScore", r"cannot score its detections: KeyError: 'hits' \(.*parts.py, line \d+"),
        ("OfAnEarlierRelease", "`score` belongs to one of its parts"),
    ],
)
def test_a_task_that_lacks_something_is_told_so_before_it_trains(own, elsewhere, task, reason):
    with pytest.raises(SystemExit, match=reason):
        own("task", f"_target_: parts.{task}", "~loss.degree")
    assert not (elsewhere / "outputs/runs").exists()


def test_a_scheme_with_long_snippets_needs_no_way_to_shorten_them(own):
    assert own("scheme", "_target_: parts.Eights")["N"] == 8


def test_a_task_brings_its_metric(own):
    result = own(
        "task",
        "_target_: parts.Centres",
        "~loss.degree",
        "scnn.m=null",
        "trainer.max_epochs=3",
        "recipe.per_frame_share=0",
    )
    assert result["task"] == "own" and result["closeness"] > 0
    assert result["validation"]["closeness"] == pytest.approx(max(curve(result, "val/closeness").values()))


def test_an_augmentation(own):
    result = own("augment", "{_target_: parts.Dimmed, factor: 0}", "scnn.m=null", "recipe=paper", "recipe.momentum=0")
    statistics = DetectorModule.load_from_checkpoint(best(result)).detector.backbone.bn1
    assert statistics.running_mean.abs().max() > 0 and result["choices"]["augment.factor"] == 0
    call(*WORDS, "scnn.m=null", "recipe=paper", "recipe.momentum=0", "outputs=plain")
    assert curve(results(result["folder"].parents[2] / "plain")[0], "train/loss") != curve(result, "train/loss")


@pytest.mark.parametrize("stride", ["null", "8"])
def test_a_registered_rule_serves_a_whole_run(own, stride):
    result = own("backbone", "_target_: parts.Floored", f"head.stride={stride}", "engine=compiled")
    assert (result["rule"], result["engine"]) == ("moments", "kernels") and result["per_frame_fps"] > 0
    with pytest.raises(UserError, match="trust"):
        DetectorModule.load_from_checkpoint(best(result))


def test_optimiser_schedule_callback_logger_and_hydras_folder(elsewhere):
    call(
        *WORDS,
        "trainer.max_epochs=50",
        "recipe.optimiser={_target_:torch.optim.NAdam}",
        "recipe.schedule={_target_:torch.optim.lr_scheduler.StepLR,step_size:1,gamma:0.5,interval:epoch}",
        "+callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val/map,mode:max,min_delta:200,patience:1}",
        "+logger.csv={_target_:pytorch_lightning.loggers.CSVLogger,save_dir:logs}",
        "hydra.run.dir=mine",
    )
    (result,) = results(elsewhere / "outputs")
    stored = torch.load(result["folder"] / "checkpoints/last.ckpt", weights_only=True)
    assert "mu_product" in stored["optimizer_states"][0]["state"][0]
    # Two epochs of pretraining, and one of snippets.
    assert list(curve(result, "lr").values()) == pytest.approx([0.002] * 7 + [0.001] * 7 + [0.0005] * 7)
    assert (elsewhere / "logs/lightning_logs/version_0/metrics.csv").read_text().count("\n") > 21
    assert (elsewhere / "mine/.hydra/config.yaml").exists() and (elsewhere / "mine/run/result.json").exists()
    assert DetectorModule.load_from_checkpoint(best(result)).optimising.optimiser["_target_"] == "torch.optim.NAdam"


@pytest.mark.parametrize("precision", ["64-true", "bf16-true", "bf16-mixed"])
def test_precisions_pass_through(elsewhere, precision):
    call(*WORDS, f"trainer.precision={precision}", "trainer.max_steps=4")
    (result,) = results(elsewhere / "outputs")
    dtype = torch.load(best(result), weights_only=True)["state_dict"]["detector.head.last.weight"].dtype
    assert dtype == {"64-true": torch.float64, "bf16-true": torch.bfloat16, "bf16-mixed": torch.float32}[precision]


def run_example(name, folder, *more):
    """Its README's commands, with training cut short."""
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True)
    (commands,) = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    for program, *words in map(shlex.split, commands.splitlines()):
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
        elif name == "optuna_search":
            call(*words, *WORDS[1:], SHORTCUTS, *more)
        else:
            call(*words, *WORDS[1:], *more)
    return results(folder / "outputs")


def test_the_head_example(elsewhere):
    (result,) = run_example(
        "head",
        elsewhere,
        "head=soft_argmax",
        "engine=compiled",
        "trainer.max_epochs=8",
        "size.height=64",
        "size.width=64",
    )
    assert result["head"] == "soft_argmax" and result["mean_iou"] > 2 * result["blind"]["mean_box"]["mean_iou"]


def test_the_scheme_example_is_trained_timed_run_and_exported(elsewhere):
    (result,) = run_example("scheme", elsewhere, "engine=compiled")
    assert (result["scheme"], result["N"], result["ceiling"], result["engine"]) == ("pairs", 2, 2, "kernels")
    opened = [f"checkpoint={best(result)}", "trust=true"]
    source = f"source={write_video(elsewhere / 'a.mp4', demo.render('car', 0, 7)[0])}"
    for engine in ("eager", "compiled"):
        call("predict", *opened, source, f"engine={engine}", "precision=float32", f"out={engine}")
    rows = [np.loadtxt(f"{engine}/boxes.csv", delimiter=",", skiprows=1) for engine in ("eager", "compiled")]
    assert len(rows[0]) == 7 and np.allclose(*rows, atol=0.02)
    call("export", *opened, "out=pairs.onnx")
    assert "trust=true" in refusal("evaluate", opened[0])


def test_the_task_example_trains_predicts_and_reports_without_a_box(elsewhere, capsys):
    more = ["head=pooled", "scnn=default", "trainer.max_epochs=5", "engine=compiled", "scoring.skipping=[2]"]
    (result,) = run_example("task", elsewhere, *more)
    assert result["accuracy"] > 85 and "map" not in result and "  Accuracy " in capsys.readouterr().out
    call("predict", f"checkpoint={best(result)}", "source=clips/clip0.mp4", "trust=true", "out=classes")
    header, first, *_, last = (elsewhere / "classes/boxes.csv").read_text().splitlines()
    assert header == "frame,time,label,confidence" and ",day," in first and ",night," in last
    call("report", "wandb.mode=disabled")
    page = (elsewhere / "outputs/report/report.md").read_text()
    assert "| Accuracy |" in page and "mAP" not in page
    call("inspect", "data=videos", "data.root=clips", "labels_out=labels.csv")
    assert "classes" in capsys.readouterr().out
    assert "labels without boxes" in refusal("train", "data=videos", "data.root=clips")


def test_the_loss_term_example(elsewhere):
    (result,) = run_example("loss_term", elsewhere)
    terms = {name: curve(result, f"train/{name}")[6] for name in ("loss", "coord", "fit", "conf", "giou")}
    assert terms["loss"] == pytest.approx(30 * terms["coord"] + 3 * terms["fit"] + (terms["conf"] + terms["giou"]) / 2)


def test_the_dataset_example(elsewhere):
    (result,) = run_example("dataset", elsewhere)
    assert (result["data"], result["synthetic"]) == ("arrays", False) and all("car" in name for name in result["clips"])
    assert "trust=true" in refusal("evaluate", f"checkpoint={best(result)}")
    call("evaluate", f"checkpoint={best(result)}", "trust=true")


def test_the_own_trainer_example(elsewhere):
    run_example("own_trainer", elsewhere)
    (path,) = elsewhere.glob("outputs/lightning_logs/*/checkpoints/*.ckpt")
    assert DetectorModule.load_from_checkpoint(path).record["validation"]["mean_iou"] > 20


def test_the_optuna_example_maximises_the_validation_score(elsewhere):
    found = run_example("optuna_search", elsewhere, "hydra.sweeper.n_trials=2", "scnn.m=null")
    (path,) = elsewhere.glob("outputs/sweeps/*/optimization_results.yaml")
    chosen, winner = yaml.safe_load(path.read_text()), max(found, key=lambda result: result["validation"]["mean_iou"])
    assert len(found) == 2 and chosen["best_value"] == winner["validation"]["mean_iou"]
    assert chosen["best_params"]["recipe.lr"] == winner["choices"]["recipe.lr"]


def test_the_manual_lists_every_example():
    page = (ROOT / "docs/extending.md").read_text()
    assert all(f"../examples/{path.name}" in page for path in (ROOT / "examples").iterdir())
