import itertools
import sys
from dataclasses import replace

import pytest
import torch
import yaml
from commands import QUICK, ROOT, call, jobs, refusal, results, runs
from footage import write_sequence
from networks import snippets

from scnn.experiment.run import starting_detector
from scnn.model.checkpoint import Checkpoint
from scnn.network.backbones import VGG, ResNet
from scnn.network.weights import load_pretrained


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
        ("backbone=mobilenet_v2 scnn=moments", "ReLU6 at 'features.0.2'. Use scnn.rule=projection"),
        ("trainer.max_epoch=3", "unknown key trainer.max_epoch"),
        ("init=nowhere.ckpt", "no such file"),
        ("init=@base", "no earlier variant"),
        ("recipe.lr=-1", "recipe.lr must be positive"),
        ("resnet18", "not key=value"),
        ("scnn.m=(", "cannot read"),
        ("head.anchor=3", "'anchor'"),
        ("head._target_=torch.nn.Identity", "not a scnn.tasks.box.heads.BoxHead"),
        ("augment.flop=true", "'flop'"),
        ("augment.shift=2", "augment.shift must be from 0 to 1"),
        ("data.clip=5", "'clip'"),
        ("task.degre=1", "'degre'"),
        ("scheme.n=8", "'n'"),
        ("+loss.giou=1", "'giou'; the keys there are coord, fit, conf, iou, alpha and terms.NAME"),
        ("loss=gird", "unknown loss 'gird'"),
        ("loss.terms.a={weight:1}", "loss.terms.a needs a _target_"),
        ("loss.terms.a={_target_:scnn.tasks.box.criterion.coordinate_loss,wieght:1}", "'wieght'"),
        ("recipe.optimiser=adam", "{_target_:CLASS}"),
        ("recipe.optimiser={_target_:torch.optim.NAdam,bettas:1}", "'bettas'"),
        ("seed=0,1 -m callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitr:a}", "'monitr'"),
        ("logger.csv={_target_:pytorch_lightning.loggers.CSVLogger,save_dir:a,nam:b}", "'nam'"),
        ("trainer.strategy=dpp", "trainer.strategy must be one of"),
        ("trainer.precision=17", "Precision"),
        ("hydra.jbo.name=a", "hydra.jbo.name"),
        ("hydra.job.chdir=true", "hydra.job.chdir is not supported"),
        ("hydra/launcher=slurm", "add -m"),
        ("hydra.run.dir=a -m", "hydra.sweep.dir"),
        ("hydra/sweeper=basic experiment=ablation", "cannot run sweep.variants"),
        ("recipe.lr=interval(0.1,1) -m", "hydra/sweeper=optuna"),
        ("--config-name other", "--config-name"),
        ("scheme=stack scnn.m=4,8 -m", "scnn.m is swept, but scheme=stack does not take it"),
        ("scnn.m=null scnn.rule=moments,projection -m", "changes nothing in the per-frame network"),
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


def test_hydras_own_flags_and_resolver(tmp_path, capsys):
    call("train", "--info", "searchpath", "--config-dir", tmp_path)
    assert str(tmp_path) in capsys.readouterr().out
    call("train", "--cfg", "job", "--resolve", "--package", "wandb", "wandb.project=${hydra:job.name}")
    assert "project: train" in capsys.readouterr().out
    assert [job.config.seed for job in jobs("scnn.m=null,2", "seed=${hydra:job.num}")] == [0, 1]


def test_the_tables_experiments(tmp_path):
    table1 = jobs("experiment=table1", "backbone=vgg16", "scnn.m=null,14")
    assert all(job.config in [other.config for other in table1] for job in jobs("experiment=table2"))
    real = jobs("experiment=table2", "data=dac", f"data.root={tmp_path}", "seed=0,1", "backbone.weights=null")
    assert [job.config.scnn["rule"] for job in real] == ["projection"] * 4 + ["moments"] * 4
    config = real[-1].config
    assert (config.size.height, config.size.channels) == (224, 1)
    assert (config.scnn["rule"], config.scnn["norm"]) == ("moments", "batch")


def test_a_sweep_over_m_brings_its_per_frame_network():
    def sizes(*overrides):
        return [job.config.scnn["m"] for job in jobs(*overrides)]

    assert sizes("scnn.m=8,14", "seed=0,1") == [None, None, 8, 8, 14, 14]
    assert sizes("scnn.m=8,14", "sweep.baseline=false") == [8, 14]
    assert sizes("scnn.m=8", "seed=0,1") == [8, 8]


def test_an_impossible_cell_is_left_out_and_swept_values_name_the_runs(tmp_path, capsys):
    found = runs(*QUICK, "scnn.m=4,8", "scnn.N=8,16", "loss.iou=0,1", f"outputs={tmp_path}")
    assert "scnn.m=8 scnn.N=8 loss.iou=0 is left out" in capsys.readouterr().out
    cells = ("m4-N8", "m4-N16", "m8-N16")
    assert [run.name for run in found] == [
        f"resnet18-{cell}-moments-seed0-loss.iou={iou}" for cell in cells for iou in (0, 1)
    ]


def test_real_footage_gets_its_shape_crops_a_schedule_and_a_way_on_without_a_download(elsewhere, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    for name in "abc":
        write_sequence(elsewhere / "clips" / name, 20, size=(360, 640))
    words = ["data=videos", "data.root=clips", "trainer.accelerator=cpu"]
    (run,) = runs(*words, "backbone.weights=null")
    config = run.config
    assert (config.size.height, config.size.width, config.recipe.crop, config.head["stride"]) == (384, 224, 96, 16)
    assert (config.scnn["rule"], config.trainer["max_epochs"]) == ("projection", 60)
    assert runs(*words, "backbone.weights=null", "recipe.steps=8")[0].config.trainer["max_epochs"] == 4
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    message = refusal("train", *words)
    assert "timm/resnet18.a1_in1k" in message and "backbone.weights=null" in message


def test_each_ablation_changes_its_one_thing_and_with_it_the_gradients(tmp_path):
    found = {run.config.sweep.variant: run for run in runs("experiment=ablation", *QUICK, f"outputs={tmp_path}")}
    reference = found.pop("reference")
    changed = {
        name: {key: value for key, value in run.choices.items() if value != reference.choices[key]}
        for name, run in found.items()
    }
    assert changed == {
        "eq14": {"scnn.norm": "paper"},
        **{f"no_{term}": {f"loss.{term}": 0} for term in ("coord", "fit", "conf", "iou")},
        "projection": {"scnn.rule": "projection"},
        "span8": {"scnn.N": 8, "scnn.m": 4, "recipe.batch_snippets": 8},
        "span32": {"scnn.N": 32, "scnn.m": 16},
    }

    def gradient(run):
        torch.manual_seed(0)
        module, span = run.module(run.spec), run.config.scnn["N"]
        stages, targets = module.detector.stages, torch.tensor([0.5, 0.5, 0.2, 0.2]).expand(2, span, 4)
        raw = stages.raw(stages.encode(snippets(2, span, 32).float()))
        known = (targets, torch.arange(span).expand(2, -1), torch.ones(2, span).bool())
        module.losses(module.detector, raw, *known)["loss"].backward()
        return module.detector.head.last.weight.grad

    assert torch.equal(gradient(reference), gradient(reference))
    assert not any(torch.equal(gradient(run), gradient(reference)) for run in found.values())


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
    points = list(itertools.product(*axes))
    found = [job.config for words in (points[0], points[-1]) for job in jobs(*words, "backbone.weights=null")]
    if sweep["method"] == "bayes":
        assert sweep["metric"]["name"] == "val/mean_iou"
        assert found[0].loss["coord"] == sweep["parameters"]["loss.coord"]["max"]
    else:
        experiment = jobs(
            f"experiment={name}",
            "data=dac",
            f"data.root={found[0].data['root']}",
            "backbone.weights=null",
            "scnn.rule=moments",
        )
        assert found == [replace(job.config, sweep=found[0].sweep) for job in (experiment[0], experiment[-1])]
        values = [dict(word.split("=") for word in words) for words in points]
        assert [(point["backbone"], point["scnn.m"]) for point in values] == [
            (job.names["backbone"], str(job.config.scnn["m"] or "null")) for job in experiment
        ]
        assert any(config.scnn["m"] is None for config in found)


def test_a_group_of_the_users_own_and_the_overrides_for_real_data(tmp_path):
    (tmp_path / "debug").mkdir()
    (tmp_path / "debug/short.yaml").write_text("# @package _global_\nseed: 5\nsweep: {real_data: [seed=6]}\n")
    assert jobs("+debug=short", config_dir=tmp_path)[0].config.seed == 5
    assert jobs("debug=short", "data=videos", "task=box", "size=small", config_dir=tmp_path)[0].config.seed == 6


def test_a_users_yaml_comes_before_a_built_in_one(tmp_path):
    (tmp_path / "backbone").mkdir()
    (tmp_path / "backbone/resnet18.yaml").write_text("_target_: scnn.network.backbones.ResNet\ndepths: [1, 1]\n")
    assert jobs(config_dir=tmp_path)[0].config.backbone["depths"] == [1, 1]
    assert str(tmp_path) in sys.path


def test_pretrained_weights_bring_their_normalisation_or_fail_loudly(tmp_path):
    state = ResNet([2, 2, 2, 2], channel_factor=0.125).state_dict()
    torch.save(state | {"fc.weight": torch.zeros(1000, 64)}, tmp_path / "weights.pt")
    given = [
        f"backbone.weights={tmp_path / 'weights.pt'}",
        "size.channels=0.125",
        "head=single_cell",
        f"outputs={tmp_path}",
    ]
    (run,) = runs(*given, "data.clips=12")
    detector = starting_detector(run.spec, run.facts)
    assert torch.equal(detector.backbone.conv1.weight, state["conv1.weight"])
    assert detector.spec.pixel_mean == (0.485, 0.456, 0.406)
    assert "do not fit" in refusal("train", *given, "backbone=resnet34")


def test_timms_vgg_weights_fit_though_they_hold_its_classifier(tmp_path):
    ours = VGG([1, 1], 0.125)
    torch.save(
        ours.state_dict() | {"pre_logits.fc1.weight": torch.ones(1), "head.fc.bias": torch.ones(1)}, tmp_path / "a.pt"
    )
    load_pretrained(other := VGG([1, 1], 0.125), tmp_path / "a.pt")
    torch.testing.assert_close(other.state_dict(), ours.state_dict())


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
    call("train", *words, "scnn=fast")
    (result,) = results(tmp_path)
    before, after = (
        Checkpoint.read(run["folder"] / f"checkpoints/{name}.ckpt").weights
        for run, name in ((trained, "best"), (result, "last"))
    )
    assert torch.equal(before["backbone.bn1.running_var"], after["backbone.bn1.running_var"])
    assert 0 < (before["backbone.conv1.weight"] - after["backbone.conv1.weight"]).abs().max() < 0.01
    assert result["init_frames"] > 0 and result["train_frames"] == 64


def test_a_missing_compiler_is_found_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "engine=eager" in refusal("train", *QUICK, "engine=compiled", f"outputs={tmp_path}")
    assert not (tmp_path / "runs").exists()
    call("train", *QUICK, "engine=auto", "wandb.mode=disabled", f"outputs={tmp_path}")
    assert "the fast path, which needs a C++ compiler" in capsys.readouterr().out


def test_equation_14_trains_and_validation_may_come_less_often_than_epochs(tmp_path):
    call("train", *QUICK, "scnn=paper", "trainer.val_check_interval=500", "wandb.mode=disabled", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    assert (result["norm"], result["choices"]["recipe.per_frame_share"]) == ("paper", 0)
    assert "cannot be exported" in refusal(
        "export", f"checkpoint={result['folder']}/checkpoints/best.ckpt", f"out={tmp_path}/a.onnx"
    )
