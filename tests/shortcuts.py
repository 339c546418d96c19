"""Sparing each test the work that it does not look at: long timings, a run's plots, and what is already made."""

import io
import os
import pickle
import shutil
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from omegaconf import OmegaConf
from pytorch_lightning import Callback

from scnn.data import demo
from scnn.engine.native import CpuKernel
from scnn.evaluation.contest import run_contest
from scnn.files import digest

LOAD_KERNEL, LOAD_CONFIG = CpuKernel._load, OmegaConf.load


def shared_folder():
    return Path(os.environ["SCNN_TEST_SHARED"])


def copy_of_demo(folder, clips, write):
    made = demo.generate(shared_folder() / write.__module__, clips, write)
    if not (folder / made.name).exists():
        shutil.copytree(made, folder / made.name)
    return folder / made.name


def copy_of_kernel(source, folder):
    if "CXX" not in os.environ:
        LOAD_KERNEL(source, made := shared_folder() / digest(source))
        folder.mkdir(parents=True, exist_ok=True)
        for path in made.glob("[!.]*"):
            if not (folder / path.name).exists():
                shutil.copy(path, folder)
    return LOAD_KERNEL(source, folder)


@cache
def parsed(text):
    return pickle.dumps(LOAD_CONFIG(io.StringIO(text)))


def copy_of_config(file):
    """Hydra parses two dozen files for each config that it composes."""
    if not hasattr(file, "read"):
        return LOAD_CONFIG(file)
    text = file.read()
    try:
        return pickle.loads(parsed(text))
    except yaml.YAMLError:  # again, so that the message names the file
        file.seek(0)
        return LOAD_CONFIG(file)


def take_shortcuts():
    patch = pytest.MonkeyPatch()
    patch.setattr("scnn.evaluation.timing.SAMPLE_SECONDS", 0)
    patch.setattr("scnn.experiment.measurement.run_contest", partial(run_contest, rounds=2))
    patch.setattr("scnn.evaluation.calibrating.CALIBRATION_CLIPS", 3)
    patch.setattr(OmegaConf, "load", staticmethod(copy_of_config))
    patch.setattr("scnn.experiment.job.curves_plot", lambda *_: None)
    patch.setattr("scnn.experiment.job.score_plots", lambda *_: None)
    patch.setattr("scnn.data.sources.one_target", SimpleNamespace(generate=copy_of_demo, write=demo.write))
    patch.setattr(CpuKernel, "_load", staticmethod(copy_of_kernel))


class InThisProcess(Callback):
    """Naming this in a job's config takes the shortcuts in that job's process."""

    def __init__(self):
        take_shortcuts()
