"""Imports point one way, and only the two top folders know Hydra."""

import ast

import pytest
from commands import ROOT

FOLDERS = ["canonical", "network", "tasks", "schemes", "model", "engine", "data", "training", "inference"]
FOLDERS += ["measuring", "report", "experiment", "cli"]


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize("place", range(len(FOLDERS) - 2), ids=FOLDERS[:-2])
def test_a_folder_knows_only_those_before_it(place):
    unknown = ("hydra", "omegaconf", *(f"scnn.{name}." for name in FOLDERS[place + 1 :]))
    assert not [name for name in imports(ROOT / "src/scnn" / FOLDERS[place]) if name.startswith(unknown)]


@pytest.mark.parametrize("folder", ["engine", "training", "measuring", "inference", "schemes"])
def test_shared_code_knows_no_particular_task(folder):
    names = [name for name in imports(ROOT / "src/scnn" / folder) if name.startswith("scnn.tasks.")]
    assert all(name.startswith("scnn.tasks.base") for name in names)


def test_hydras_internals_are_left_alone():
    assert not [name for name in imports(ROOT / "src") if "hydra._internal" in name]
