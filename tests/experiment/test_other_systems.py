"""SLURM and W&B, with their environments faked."""

import os
import socket

import pytest
from commands import QUICK, SHORTCUTS, results, start, train, wait_for

from scnn.experiment import wandb_runs
from scnn.experiment.devices import Devices

JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "train", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
WORDS = [*QUICK, SHORTCUTS, "wandb.mode=disabled"]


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
    assert wandb_runs._has_stored_key("http://localhost:8080") == known
