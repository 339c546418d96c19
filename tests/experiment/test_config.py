import itertools
import sys
from dataclasses import replace

import pytest
import torch
import yaml
from commands import QUICK, ROOT, call, refusal, results
from footage import write_dataset

from scnn.cli.arguments import Arguments
from scnn.experiment.composing import Composer
from scnn.experiment.job import Run, open_dataset
from scnn.inference.checkpoint import Checkpoint
from scnn.network.backbones import ResNet


def jobs(*overrides, multirun=False, config_dir=None):
    return Composer(config_dir).jobs(Arguments(list(overrides)).overrides, multirun)[0]


@pytest.mark.parametrize(
    "words,reason",
    [
        ("scnn.m=16", "scnn.m must be from 1 to N - 1 = 15"),
        ("scnn.m=0", "scnn.m must be from 1"),
        ("scnn.m=many", "scnn.m"),
        ("scnn.n=8", "unknown key scnn.n"),
        ("+scnn.n=8", "unknown key scnn.n"),
        ("bakbone=vgg11", "unknown key bakbone"),
        ("backbone=resnet19", "unknown backbone 'resnet19'; choose from"),
        ("backbone.depth=3", "depth"),
        ("data=videos", "needs data.root"),
        ("data=videos data.root=nowhere", "nowhere is not a folder"),
        ("scnn.m=8,10", "add -m"),
        ("scnn.m=8,16 -m", "not 16"),
        ("backbone=mobilenet_v2", "ReLU6 at 'features.0.2'. Use scnn.rule=projection"),
        ("trainer.max_epoch=3", "unknown key trainer.max_epoch"),
        ("init=nowhere.ckpt", "no such file"),
        ("init=@base", "no earlier variant"),
        ("recipe.lr=-1", "recipe.lr must be positive"),
        ("resnet18", "not key=value"),
        ("scnn.m=(", "cannot read"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_written(words, reason, tmp_path):
    message = refusal("train", *words.split(), f"outputs={tmp_path}")
    assert reason in message and "\n" not in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["train", "report", "inspect", "evaluate", "predict", "benchmark", "export"])
def test_each_command_has_its_own_help(command, capsys):
    call(command, "--help")
    assert f"example: scnn {command}" in capsys.readouterr().out


def test_the_tables_experiments(tmp_path):
    table1 = jobs("experiment=table1")
    assert len({(job.backbone, job.config.scnn.m) for job in table1}) == 20
    assert all(job.config in [other.config for other in table1] for job in jobs("experiment=table2"))
    real = jobs("experiment=table2", "data=dac", f"data.root={tmp_path}", "seed=0,1,2")
    assert len(real) == 6
    config = real[-1].config
    assert (config.recipe.optimiser, config.recipe.lr, config.per_frame_share) == ("sgd", 0.001, 0)
    assert (config.size.height, config.size.channels, config.scnn.rule, config.scnn.norm) == (
        224,
        1,
        "moments",
        "batch",
    )


def test_the_ablation_changes_one_thing_at_a_time():
    found = {job.variant: job.config for job in jobs("experiment=ablation")}
    assert {(config.scnn.N, config.scnn.m) for config in found.values()} == {(8, 4), (16, 8), (32, 16)}
    assert all(getattr(found[f"no_{term}"].loss, term) == 0 for term in ("coord", "fit", "conf", "iou"))
    assert (found["eq14"].scnn.norm, found["projection"].scnn.rule) == ("paper", "projection")


@pytest.mark.parametrize("name", ["table1", "table2", "loss_weights"])
def test_the_commands_that_a_wandb_agent_would_run(name, tmp_path, monkeypatch):
    sweep = yaml.safe_load((ROOT / f"sweeps/{name}.yaml").read_text())
    assert (sweep["program"], sweep["command"][-1]) == ("train.py", "${args_no_hyphens}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / sweep["parameters"]["data.root"]["value"]).mkdir(parents=True)
    axes = [
        [
            f"{key}={value}"
            for value in axis.get("values") or [axis[end] for end in ("value", "min", "max") if end in axis][-1:]
        ]
        for key, axis in sweep["parameters"].items()
    ]
    found = [job.config for words in itertools.product(*axes) for job in jobs(*words)]
    if sweep["method"] == "bayes":
        assert sweep["metric"]["name"] == "validation/mean_iou"
        assert found[0].loss.coord == sweep["parameters"]["loss.coord"]["max"]
    else:
        experiment = jobs(f"experiment={name}", "data=dac", f"data.root={found[0].data.root}")
        assert found == [replace(job.config, sweep=found[0].sweep) for job in experiment]
        assert any(config.scnn.m is None for config in found)


def test_a_runs_identity(tmp_path, trained):
    root = write_dataset(tmp_path / "mes vidéos, 2 (a)")

    def folder(*overrides):
        open_dataset.cache_clear()
        return Run(jobs("data=videos", f"data.root={root}", f"outputs={tmp_path}", *overrides)[0]).folder

    plain = folder()
    assert folder("wandb.project=other", "workers=3") == plain
    assert folder("scnn.m=null", "scnn.rule=projection") == folder("scnn.m=null")
    others = [
        folder(change) for change in ("seed=1", "loss.fit=0", "recipe.epochs=3", "data.split=video", "size=small")
    ]
    start = tmp_path / "start.ckpt"
    stored = torch.load(trained["checkpoint"], weights_only=True)
    for shift in (0, 1):
        stored["state_dict"]["detector.head.anchors"] += shift
        torch.save(stored, start)
        others.append(folder(f"init={start}"))
    (root / "car/clip0.txt").write_text("1,1,9,9\n" * 24)
    assert len({plain, folder(), *others}) == len(others) + 2


def test_a_users_yaml_comes_before_a_built_in_one(tmp_path):
    (tmp_path / "backbone").mkdir()
    (tmp_path / "backbone/resnet18.yaml").write_text("_target_: scnn.network.backbones.ResNet\ndepths: [1, 1]\n")
    assert jobs(config_dir=tmp_path)[0].config.backbone["depths"] == [1, 1]
    assert str(tmp_path) in sys.path


def test_pretrained_weights_bring_their_normalisation_or_fail_loudly(tmp_path):
    state = ResNet([2, 2, 2, 2], width=0.125).state_dict()
    torch.save(state | {"fc.weight": torch.zeros(1000, 64)}, tmp_path / "weights.pt")
    given = [f"backbone.weights={tmp_path / 'weights.pt'}", f"outputs={tmp_path}"]
    detector = Run(jobs(*given)[0]).detector()
    assert torch.equal(detector.backbone.conv1.weight, state["conv1.weight"])
    assert detector.spec.pixel_mean == (0.485, 0.456, 0.406)
    assert "do not fit" in refusal("train", *given, "backbone=resnet34")


def test_a_non_finite_loss_stops_the_run(tmp_path):
    words = [*QUICK, "recipe=paper", "recipe.lr=1e30", "wandb.mode=disabled", f"outputs={tmp_path}"]
    assert "the loss is not finite at step" in refusal("train", *words)
    assert not results(tmp_path)


def test_a_warm_start_keeps_the_statistics_and_tunes_the_weights(tmp_path, trained):
    words = [
        *QUICK,
        *trained["overrides"],
        f"init={trained['checkpoint']}",
        "wandb.mode=disabled",
        f"outputs={tmp_path}",
    ]
    assert "It was trained with backbone=resnet18" in refusal("train", *words, "backbone=vgg11")
    assert "another split" in refusal("train", *words, "data.split=time")
    call("train", *words, "scnn=fast")
    (result,) = results(tmp_path)
    before, after = (
        Checkpoint.read(run["folder"] / f"checkpoints/{name}.ckpt").weights
        for run, name in ((trained, "best"), (result, "last"))
    )
    assert torch.equal(before["backbone.bn1.running_var"], after["backbone.bn1.running_var"])
    assert 0 < (before["backbone.conv1.weight"] - after["backbone.conv1.weight"]).abs().max() < 0.01
    assert result["init_frames"] > 0 and result["train_frames"] == 64


def test_a_missing_compiler_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "engine=eager" in refusal("train", *QUICK, "engine=compiled", f"outputs={tmp_path}")
    assert not (tmp_path / "runs").exists()


def test_equation_14_trains_and_validation_may_come_less_often_than_epochs(tmp_path):
    call("train", *QUICK, "scnn=paper", "trainer.val_check_interval=500", "wandb.mode=disabled", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    assert (result["norm"], result["choices"]["recipe.per_frame_share"]) == ("paper", 0)
    assert "cannot be exported" in refusal(
        "export", f"checkpoint={result['folder']}/checkpoints/best.ckpt", "out=a.onnx"
    )
