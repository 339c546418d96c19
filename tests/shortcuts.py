"""Sparing each test the work that it does not look at: long timings, a run's plots, and what is already made."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytorch_lightning import Callback

from scnn.data import demo
from scnn.engine.native import CpuKernel
from scnn.files import digest

LOAD_KERNEL = CpuKernel._load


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


def take_shortcuts():
    patch = pytest.MonkeyPatch()
    patch.setattr("scnn.evaluation.timing.SAMPLE_SECONDS", 0)
    patch.setattr("scnn.experiment.job.curves_plot", lambda *_: None)
    patch.setattr("scnn.experiment.job.score_plots", lambda *_: None)
    patch.setattr("scnn.data.sources.one_target", SimpleNamespace(generate=copy_of_demo, write=demo.write))
    patch.setattr(CpuKernel, "_load", staticmethod(copy_of_kernel))


class InThisProcess(Callback):
    """Naming this in a job's config takes the shortcuts in that job's process."""

    def __init__(self):
        take_shortcuts()
