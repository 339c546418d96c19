import gc
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # or torch.compile first builds a trial program for each instruction set
torch.set_num_threads(1)
gc.set_threshold(50_000)  # configs and traced graphs are very many small objects
# Under nohup or in the background these are ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def shortcuts(tmp_path_factory):
    from shortcuts import take_shortcuts

    base = tmp_path_factory.getbasetemp()
    os.environ["SCNN_TEST_SHARED"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared")
    take_shortcuts()


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A working folder outside the checkout. Modules that are imported from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SCNN_TEST_DATA"):
        pytest.skip("SCNN_TEST_DATA does not name the folder of real data")
    return Path(os.environ["SCNN_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cache(shortcuts):
    """One folder for all of pytest's workers, so that real footage is indexed once."""
    (folder := Path(os.environ["SCNN_TEST_SHARED"], "cache")).mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A per-frame detector on a short video at three levels of brightness, as its data's root and its result."""
    from commands import QUICK, call, results
    from footage import write_dataset

    folder = tmp_path_factory.mktemp("trained")
    root = write_dataset(folder / "clips", length=40, alike=True)
    data = ["data=videos", f"data.root={root}", "data.split=video", "size=demo", "engine=eager"]
    call("train", *QUICK, *data, "scnn.m=null", "trainer.max_epochs=15", "wandb.mode=disabled", f"outputs={folder}")
    (result,) = results(folder)
    return result | {"root": root, "overrides": data, "checkpoint": result["folder"] / "checkpoints/best.ckpt"}
