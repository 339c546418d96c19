"""Sweeps as real processes."""

import json
import os
import signal
import time

import pytest
import torch
from commands import QUICK, SHORTCUTS, call, curve, processes_naming, results, start, train, wait_for, wandb_runs
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

import scnn
from scnn.errors import UserError
from scnn.experiment.job_process import JobProcess
from scnn.model.checkpoint import Checkpoint
from scnn.network.synchronising import SynchronisedBatchNorm
from scnn.training.divergence import RecentLosses

TRACKED = [*QUICK, SHORTCUTS]
UNTRACKED = [*TRACKED, "wandb.mode=disabled"]


def test_a_failing_job_before_a_good_one_and_what_wandb_records(tmp_path):
    words = [
        *QUICK,
        "recipe=paper",
        "recipe.lr=1e30,0.001",
        "trainer.log_every_n_steps=1",
        f"outputs={tmp_path}",
        "-m",
    ]
    output = train(*words, status=1)
    assert "1 of 2 jobs failed" in output and "loss is not finite" in output.splitlines()[-1]
    assert "Traceback" not in output
    finished = {result["choices"]["recipe.lr"]: result for result in results(tmp_path)}
    assert set(finished) == {0.001}
    assert {path.name for path in finished[0.001]["folder"].rglob("[!.]*.*")} == {
        "config.yaml",
        "result.json",
        "training.json",
        "metrics.csv",
        "curves.png",
        "success.png",
        "precision_recall.png",
        "best.ckpt",
        "last.ckpt",
    }

    *jobs, report = runs = wandb_runs(tmp_path)
    assert len({run["id"] for run in runs}) == 3 and len({run["group"] for run in runs}) == 1
    assert [(run["config"]["recipe.lr"], run["exit_code"]) for run in jobs] == [(1e30, 1), (0.001, 0)]
    first = jobs[1]
    assert (first["name"], first["config"]["backbone"], first["config"]["scnn.m"]) == (
        "resnet18-m8-N16-moments-seed0-recipe.lr=0.001",
        "resnet18",
        8,
    )
    assert first["summary"]["test/map"] == finished[0.001]["map"]
    assert first["summary"]["val/mean_iou"] == finished[0.001]["validation"]["mean_iou"]
    assert {"train/coord", "train/fit", "train/conf", "train/iou", "val/map", "val/loss", "lr", "data_wait"} <= set(
        first["history"]
    )
    assert first["x_axis"] == "trainer/global_step" and "test/presence/f1" in first["summary"]
    assert list(first["files"].glob("media/images/test/samples*"))
    (path,) = report["files"].glob("media/table/table1_[0-9]*")
    table = json.loads(path.read_text())
    cells = dict(zip(table["columns"], table["data"][0], strict=True))
    assert (cells["mAP"], cells["Frames/s"]) == pytest.approx((first["summary"]["test/map"], first["summary"]["fps"]))
    assert (cells["Model"], report["exit_code"]) == ("resnet18 m=8", 0)
    assert first["artifacts"] == [("model", "best.ckpt")]
    (path,) = report["files"].glob("media/table/conclusions_*")
    assert "m=8 runs at" in path.read_text()


def test_a_reused_run_joins_the_sweeps_group_once_and_all_share_one_per_frame_speed(tmp_path):
    words = [*QUICK, "trainer.log_every_n_steps=1", f"outputs={tmp_path}"]
    call("train", *words)
    for _ in range(2):
        call("train", *words, "hydra/launcher=basic", "scnn.m=null,8", "-m")
    alone, *swept = (run for run in wandb_runs(tmp_path) if run["job_type"] == "train")
    assert not alone["group"] and [run["config"]["scnn.m"] for run in swept] == [None, 8]
    per_frame, reused = swept
    assert reused["group"] == per_frame["group"] != "" and reused["summary"]["test/map"] == alone["summary"]["test/map"]
    assert reused["history"]["train/loss"] == pytest.approx(alone["history"]["train/loss"])
    assert reused["summary"]["fps"] / per_frame["summary"]["fps"] == pytest.approx(reused["summary"]["speedup"])
    marks = list(curve(results(tmp_path)[0], "pretraining").values())
    assert marks == [1] * 5 + [0] * 2


def test_a_killed_sweep_resumes_and_ends_as_an_unbroken_one(tmp_path, capfd):
    longer = ["trainer.max_epochs=6", "recipe.per_frame_share=0.4"]
    words = [*TRACKED, *longer, "seed=0,1", f"outputs={tmp_path / 'killed'}", "-m"]
    sweep = start(*words)
    wait_for(lambda: list(tmp_path.glob("killed/runs/*seed1*/checkpoints/last.ckpt")))
    sweep.kill()
    sweep.communicate()
    wait_for(lambda: not processes_naming(tmp_path), 20)
    (first,) = results(tmp_path / "killed")
    stamp = (first["folder"] / "result.json").stat().st_mtime_ns
    call("train", *words)
    output = capfd.readouterr().out
    assert "seed0: already finished" in output and "seed1 (resuming" in output and "the pretraining" not in output
    assert len({run["group"] for run in wandb_runs(tmp_path / "killed") if "group" in run}) == 1
    assert (first["folder"] / "result.json").stat().st_mtime_ns == stamp
    call("train", *UNTRACKED, *longer, "seed=1", f"outputs={tmp_path / 'whole'}")
    resumed, whole = results(tmp_path / "killed")[1], results(tmp_path / "whole")[0]
    assert resumed["train_frames"] == whole["train_frames"]
    assert curve(resumed, "val/loss") == pytest.approx(curve(whole, "val/loss"))
    torch.testing.assert_close(
        *(Checkpoint.read(run["folder"] / "checkpoints/last.ckpt").weights for run in (resumed, whole))
    )


def test_ctrl_c_leaves_no_process(tmp_path):
    sweep = start(*TRACKED, "trainer.max_epochs=500", "workers=1", "seed=0,1", f"outputs={tmp_path}", "-m")
    wait_for(lambda: list(tmp_path.glob("stages/*/last.ckpt")))
    assert len(processes_naming(tmp_path)) >= 3
    sweep.send_signal(signal.SIGINT)
    output = sweep.communicate(timeout=60)[0]
    assert sweep.returncode == 130, output
    wait_for(lambda: not processes_naming(tmp_path), 5)
    assert [run["exit_code"] for run in wandb_runs(tmp_path)] == [1]


def test_two_slots_are_never_shared_and_two_copies_train_each_job_and_the_pretraining_once(tmp_path):
    words = [*UNTRACKED, "sweep.devices=[0,1]", "scnn.m=2,3", f"outputs={tmp_path}", "-m"]
    sweeps, most = [start(*words), start(*words)], 0
    while any(sweep.poll() is None for sweep in sweeps):
        most = max(most, len(processes_naming(f"hydra.run.dir='{tmp_path}")))
        time.sleep(0.2)
    outputs = [sweep.communicate()[0] for sweep in sweeps]
    assert [sweep.returncode for sweep in sweeps] == [0, 0], outputs
    assert most == 2 and len(results(tmp_path)) == 2
    logs = "".join(log.read_text() for log in tmp_path.glob("sweeps/*/*.log"))
    assert [logs.count(f"{verb} the pretraining") for verb in ("runs", "reuses")] == [1, 1]
    for output in outputs:
        busy = set()
        for line in output.splitlines():
            slot = line.partition("CPU slot ")[2][:1]
            if ": starts on" in line:
                assert slot not in busy
                busy.add(slot)
            elif ": left" in line:
                busy.remove(slot)


def test_two_processes_score_what_one_scores(tmp_path, capsys):
    """The 18 clips leave 3 for validation, so the sampler must repeat one."""
    call(
        "train",
        *TRACKED,
        "data.clips=18",
        "trainer.devices=2",
        "trainer.max_epochs=2",
        f"outputs={tmp_path}",
        "-m",
    )
    capsys.readouterr()
    (result,) = results(tmp_path)
    assert [run["job_type"] for run in wandb_runs(tmp_path)] == ["train", "report"]
    for part, scores in (("test", result), ("val", result["validation"])):
        call(
            "evaluate",
            f"checkpoint={result['folder']}/checkpoints/best.ckpt",
            f"part={part}",
            "json=true",
            f"outputs={tmp_path}",
            "device=cpu",
        )
        alone = json.loads(capsys.readouterr().out)
        assert len(alone["clips"]) == 3
        for key in ("frames", "map", "mean_iou"):
            assert scores[key] == pytest.approx(alone[key], abs=1e-3)
    assert not processes_naming(tmp_path)


def _synchronised_statistics(rank, folder):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.manual_seed(0)
    frames, own, whole = torch.randn(4, 5, 3, 4, 4), torch.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3)
    network = scnn.convert(own, "moments")
    network.synchronise_statistics()
    found, wanted = network(scnn.extract(frames[rank::2], 2)), scnn.convert(whole, "moments")(scnn.extract(frames, 2))
    torch.testing.assert_close(found.unmix(), wanted.unmix()[rank::2])
    torch.testing.assert_close(own.running_var, whole.running_var)

    images = frames[:, 0]
    with SynchronisedBatchNorm():
        found = own(images[rank::2])
    torch.testing.assert_close(found, whole(images)[rank::2])
    torch.testing.assert_close(own.running_var, whole.running_var)

    strategy, losses = DDPStrategy(None, [torch.device("cpu")], LightningEnvironment()), RecentLosses()
    strategy.cluster_environment.set_world_size(2)
    losses.add(0, {"loss": torch.tensor(torch.nan if rank else 1.0)})
    with pytest.raises(UserError, match="at step 0" if rank else "in another process"):
        losses.check(strategy)
    (folder / f"agreed{rank}").touch()


def test_batch_statistics_and_a_divergence_span_the_processes(tmp_path):
    torch.multiprocessing.start_processes(_synchronised_statistics, (tmp_path,), 2, start_method="fork")
    assert len(list(tmp_path.glob("agreed*"))) == 2


def test_variants_start_from_each_other_and_share_a_device(tmp_path, capfd):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/pair.yaml").write_text(
        "# @package _global_\nscoring: {every: [1, 3], noise: 20}\n"
        "sweep: {variants: {base: [scnn.m=null], tuned: [init=@base, scnn=fast]}}"
    )
    call(
        "train",
        *UNTRACKED,
        "--config-dir",
        tmp_path,
        "experiment=pair",
        "head=grid",
        "sweep.jobs_per_device=2",
        f"outputs={tmp_path}",
    )
    output = capfd.readouterr().out
    tuned, base = results(tmp_path)
    assert tuned["init"] == str(base["folder"] / "checkpoints/best.ckpt")
    assert output.count("log in") == 2 and output.count("already trained; measuring it") == 2
    assert [point["every"] for point in tuned["points"]] == [1, 3]
    assert "For a loss of at most 2 points" in output and (tmp_path / "report/frontier.png").exists()


@pytest.mark.parametrize("strategy,pretraining_share", [("ddp", 0.75), ("ddp_spawn", 0)])
def test_a_single_run_in_two_processes(tmp_path, strategy, pretraining_share):
    call(
        "train",
        *TRACKED,
        "trainer.devices=2",
        f"trainer.strategy={strategy}",
        f"recipe.per_frame_share={pretraining_share}",
        "trainer.max_epochs=2",
        "trainer.limit_train_batches=4",
        f"outputs={tmp_path}",
    )
    (result,) = results(tmp_path)
    assert result["train_frames"] == 512 and len(curve(result, "val/loss")) >= 2
    assert [run["exit_code"] for run in wandb_runs(tmp_path)] == [0]


def test_table_2_on_the_dac_sample(tmp_path, real_data):
    data = ["data=dac", f"data.root={real_data / 'layouts/dac'}", "size=demo", "scnn.rule=moments"]
    call(
        "train",
        "experiment=table2",
        "hydra/launcher=basic",
        *UNTRACKED,
        *data,
        "engine=auto",
        "recipe=paper",
        f"outputs={tmp_path}",
    )
    rows = [line.split(",") for line in (tmp_path / "report/table2.csv").read_text().splitlines()]
    assert [row[0] for row in rows[1:3]] == ["vgg16 per-frame", "vgg16 m=14"]
    assert rows[0][1:4] == ["boat", "building", "car"] and rows[2][3] == "missing" and float(rows[2][1]) >= 0
    assert [(result["frames"], result["engine"], result["recipe"]) for result in results(tmp_path)] == [
        (15, "kernels", "paper")
    ] * 2


def test_jobs_keep_their_config_and_their_outcome_in_a_shared_folder(elsewhere, monkeypatch):
    def start_after_an_edit(*args):
        recipe.write_text("defaults: [tuned, _self_]\nlr: 0.5\n")
        return JobProcess(*args)

    (recipe := elsewhere / "recipe/mine.yaml").parent.mkdir()
    recipe.write_text("defaults: [tuned, _self_]\nlr: 0.001\n")
    monkeypatch.setattr("scnn.experiment.launcher.JobProcess", start_after_an_edit)
    words = ["--config-dir", ".", "recipe=mine", "scnn.m=3,2", "hydra.sweep.subdir=same", "-m"]
    choices = [run.result["choices"] for run in scnn.train(*UNTRACKED, *words)]
    assert [(run["scnn.m"], run["recipe.lr"]) for run in choices] == [(3, 0.001), (2, 0.001)]
