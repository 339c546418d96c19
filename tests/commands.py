"""Running the commands, and reading what they leave."""

import json
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from wandb.proto import wandb_internal_pb2

from scnn.api.arguments import Arguments
from scnn.cli.main import main
from scnn.experiment.config.compose import Composer
from scnn.experiment.config.facts import clear_file_caches
from scnn.experiment.config.overrides import first_value
from scnn.experiment.run import prepare_run
from scnn.experiment.sweep import plan
from scnn.training.history import read_history

ROOT = Path(__file__).parents[1]
QUICK = [
    "data.clips=12",
    "scnn=moments",
    "head=single_cell",
    "recipe=tuned",
    "engine=eager",
    "input=rgb",
    "trainer.precision=32",
    "scoring.skipping=[]",
    "sweep.baseline=false",
    "size.channels=0.125",
    "backbone.depths=[1,1]",
    "trainer.limit_train_batches=7",
    "size.height=32",
    "size.width=32",
    "size.hidden=16",
    "recipe.batch_frames=32",
    "recipe.batch_snippets=2",
    "trainer.max_epochs=1",
    "trainer.accelerator=cpu",
    "workers=0",
]


ANY_BACKBONE = [word for word in QUICK if not word.startswith("backbone.")]
SHORTCUTS = "callbacks.shortcuts={_target_:shortcuts.InThisProcess}"  # for jobs in processes of their own


def start(*words, env=os.environ):
    """`python train.py ...` as a real process."""
    command = [sys.executable, str(ROOT / "train.py"), *map(str, words)]
    env = {**env, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)


def train(*words, status=0, **options):
    process = start(*words, **options)
    output = process.communicate(timeout=400)[0]
    assert process.returncode == status, output
    return output


def call(*words):
    main([str(word) for word in words])


def refusal(*words):
    with pytest.raises(SystemExit) as stop:
        call(*words)
    assert stop.value.code.startswith("error: ")
    return stop.value.code


def results(outputs):
    return [
        json.loads(path.read_text()) | {"folder": path.parent} for path in sorted(outputs.glob("runs/*/result.json"))
    ]


def curve(result, name):
    """A logged value by its step."""
    return {row["step"]: row[name] for row in read_history(result["folder"] / "metrics.csv") if name in row}


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def processes_naming(path):
    """The ids of the processes whose command line holds the path."""
    listing = subprocess.check_output(["ps", "-ww", "-eo", "pid,args"], text=True)
    return [int(line.split()[0]) for line in listing.splitlines() if str(path) in line]


def _records(path):
    """W&B's log has LevelDB's layout: 32 KiB blocks of fragments, each with a 7-byte header."""
    data, place, whole = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (left := -place % 32768) in range(1, 7):
            place += left
            continue
        length, kind = struct.unpack_from("<HB", data, place + 4)
        whole += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(whole)
            whole = b""


def wandb_runs(outputs):
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = []
    for path in sorted(outputs.glob("wandb/offline-run-*/*.wandb")):
        run = {"config": {}, "summary": {}, "history": {}, "exit_code": None, "files": path.parent / "files"}
        run["artifacts"] = []
        for record in _records(path):
            if record.HasField("run"):
                run |= {"id": record.run.run_id, "name": record.run.display_name, "group": record.run.run_group}
                run["job_type"] = record.run.job_type
                run.setdefault("started", record.run.start_time.ToNanoseconds())
            if record.metric.glob_name == "*":
                run["x_axis"] = record.metric.step_metric
            run["artifacts"] += [(record.artifact.type, entry.path) for entry in record.artifact.manifest.contents]
            if record.HasField("exit"):
                run["exit_code"] = record.exit.exit_code
            run["config"] |= values([*record.run.config.update, *record.config.update])
            run["summary"] |= values(record.summary.update)
            run["history"] |= values(record.history.item)
        runs.append(run)
    # A folder's name has only the second, and then a random id. A killed run may have no record of its start.
    return sorted(runs, key=lambda run: run.get("started", float("inf")))


def runs(*overrides, config_dir=None):
    """The runs that a sweep with these overrides would train."""
    return [prepare_run(job) for job in jobs(*overrides, config_dir=config_dir)]


def jobs(*overrides, config_dir=None):
    clear_file_caches()
    composer, given = Composer.of(config_dir), Arguments.parse(overrides, is_training=True).overrides
    return [planned.job for planned in plan(composer, composer.compose(list(map(first_value, given))), given)]


def rows(folder):
    return np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)
