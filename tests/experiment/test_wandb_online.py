"""The real W&B client against a server on this machine."""

import json
from pathlib import Path

import pytest
import wandb
from commands import QUICK, call, results, wandb_runs
from wandb_server import serving

from scnn.experiment.config.schema import Wandb
from scnn.experiment.wandb_client import tracked


@pytest.fixture
def server(tmp_path, monkeypatch):
    wandb.teardown()  # the client reads its environment once
    with serving() as server:
        for name, value in (server.environment() | {"NETRC": str(tmp_path / "netrc")}).items():
            monkeypatch.setenv(name, value)
        yield server
        wandb.teardown()


def test_a_sweeps_runs_arrive_with_their_group_and_tables(server, tmp_path):
    call("train", *QUICK, "hydra/launcher=basic", "scnn.m=2,4", "wandb.group=mine", f"outputs={tmp_path}", "-m")
    *jobs, report = server.runs.values()
    assert [(run["groupName"], run["exit_code"]) for run in (*jobs, report)] == [("mine", 0)] * 3
    for run, result in zip(jobs, results(tmp_path), strict=True):
        assert json.loads(run["config"])["scnn.m"]["value"] == result["m"]
        assert (run["summary"]["test/map"], run["summary"]["fps"]) == (result["map"], result["fps"])
        assert any("val/loss" in row for row in run["history"]) and "model" in run["artifacts"]
    table = json.loads(report["files"][report["summary"]["table1"]["path"]])
    assert [row[table["columns"].index("mAP")] for row in table["data"]] == [run["summary"]["test/map"] for run in jobs]


def test_without_the_server_a_run_goes_on_offline(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("scnn.experiment.wandb_client.START_SECONDS", 1)
    server.is_down = True
    with tracked(Wandb("auto", "scnn", None, None), tmp_path) as run:
        run.log({"loss": 1})
    assert "so it goes on offline" in capsys.readouterr().out
    assert [(run["history"]["loss"], run["exit_code"]) for run in wandb_runs(tmp_path)] == [(1, 0)]


def test_a_server_that_fails_during_a_run_neither_holds_nor_fails_it(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("scnn.experiment.wandb_client.FINISH_SECONDS", 1)
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    server.fails_after = "UpsertBucket"
    call("train", *QUICK, "scnn.m=null", f"outputs={tmp_path}")
    output = capsys.readouterr().out
    assert "not everything was logged" in output and results(tmp_path)[0]["fps"] > 0
    folder = output.split("complete it with: wandb sync ")[1].splitlines()[0]
    assert any(Path(folder).glob("*.wandb"))
