"""SLURM, Optuna and W&B's login, with their environments faked."""

import multiprocessing
import os
import socket
import sys

import pytest
from commands import QUICK, SHORTCUTS, call, refusal, results, start, train, wait_for

from scnn.experiment import wandb_client
from scnn.experiment.config.schema import Wandb
from scnn.experiment.devices import Devices

JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "train", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
WORDS = [*QUICK, SHORTCUTS, "wandb.mode=disabled"]

# In this cluster's array of two jobs, the first is killed before it writes anything.
SLURM_COMMANDS = {
    "sbatch": """
        export SLURM_JOB_ID=9 SLURM_ARRAY_JOB_ID=8 SLURM_ARRAY_TASK_ID=1 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0
        (bash "$1"; touch "${0%/*}/ended") >"$0.log" 2>&1 &
        echo Submitted batch job 8""",
    "srun": """
        echo "$@" >"$0.arguments"
        while [[ $1 != *python* ]]; do shift; done
        exec "$@" """,
    "sacct": """
        [[ -e ${0%/*}/ended ]] && state=COMPLETED || state=RUNNING
        printf 'JobID|State|NodeList\\n8_0|OUT_OF_MEMORY|a\\n8_1|%s|a\\n' $state""",
}


def test_a_slurm_job_that_is_killed_fails_alone(tmp_path, monkeypatch):
    for name, script in SLURM_COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)
    message = refusal("train", *WORDS, "hydra/launcher=slurm", "scnn.m=2,4", f"outputs={tmp_path}", "-m")
    assert "1 of 2 jobs failed" in message and "8_0 ended as OUT_OF_MEMORY" in message
    assert [result["m"] for result in results(tmp_path)] == [4] and (tmp_path / "report/report.md").exists()
    assert "--cpus-per-task=8" in (tmp_path / "srun.arguments").read_text()


def test_a_search_outlives_a_failed_trial(tmp_path, capsys):
    search = ["train", *WORDS, "hydra/sweeper=optuna", "hydra/launcher=basic", "scnn.m=null", "-m"]
    search += ["hydra.sweeper.n_jobs=1", "hydra.sweeper.sampler.seed=0", f"outputs={tmp_path}"]
    assert "every trial failed" in refusal(*search, "hydra.sweeper.n_trials=1", "recipe.lr=choice(1e30)")
    capsys.readouterr()
    call(*search, "hydra.sweeper.n_trials=3", "recipe.lr=choice(0.001,1e30)")
    assert "recipe.lr=1e+30" in capsys.readouterr().err
    assert [result["choices"]["recipe.lr"] for result in results(tmp_path)] == [0.001]


def test_a_batch_script_with_eight_tasks_and_no_srun(tmp_path):
    batch = JOB | {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    train(*WORDS, "workers=1", f"outputs={tmp_path}", env=os.environ | batch)
    assert len(results(tmp_path)) == 1


def test_under_srun_no_rank_leaves_before_the_first(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        step = JOB | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "SLURM_STEP_ID": "0"}
    step |= {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NODELIST": "127.0.0.1"}
    first, second = (
        start(*WORDS, "trainer.devices=2", f"outputs={tmp_path}", env=os.environ | step | ids)
        for ids in ({"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01")
    )
    try:
        wait_for(lambda: second.poll() is not None or first.poll())
        assert results(tmp_path) and first.wait(60) == second.wait(60) == 0, first.communicate(timeout=60)[0]
    finally:
        for process in (first, second):
            process.kill()
            process.communicate()


def test_two_slurm_jobs_each_have_their_own_device_0(tmp_path, monkeypatch):
    monkeypatch.setattr("scnn.experiment.devices.gpu_count", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    sweeps = []
    for job in "778":
        monkeypatch.setenv("SLURM_JOB_ID", job)
        sweeps.append(Devices(None, 1, "auto", str(tmp_path)))
    assert [devices.take(1, 1) for devices in sweeps] == [["0"], None, ["0"]]


@pytest.mark.parametrize("machine,known", [("localhost:8080", True), ("localhost:9090", False)])
def test_a_login_to_a_server_with_a_port(tmp_path, monkeypatch, machine, known):
    (tmp_path / "netrc").write_text(f"machine {machine}\n  login user\n  password local-{'0' * 40}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert wandb_client._has_stored_key("http://localhost:8080") == known


def test_a_loaders_worker_may_import_a_library_that_wandb_watches(elsewhere):
    (elsewhere / "catboost.py").touch()
    sys.path.append(str(elsewhere))
    with wandb_client.tracked(Wandb("offline", "scnn", None, None), elsewhere):
        worker = multiprocessing.get_context("fork").Process(target=__import__, args=("catboost",))
        worker.start()
        worker.join()
    assert worker.exitcode == 0
