"""Imports point one way, and only the three top folders know Hydra."""

import ast
import re

import pytest
from commands import ROOT

FOLDERS = ["canonical", "network", "video", "tasks", "schemes", "agreement", "model", "engine", "acceleration", "data"]
FOLDERS += ["inference", "evaluation", "comparison", "training", "report", "experiment", "api", "cli"]


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize("place", range(len(FOLDERS) - 3), ids=FOLDERS[:-3])
def test_a_folder_knows_only_those_before_it(place):
    unknown = ("hydra", "omegaconf", *(f"scnn.{name}." for name in FOLDERS[place + 1 :]))
    assert not [name for name in imports(ROOT / "src/scnn" / FOLDERS[place]) if name.startswith(unknown)]


@pytest.mark.parametrize("folder", FOLDERS[FOLDERS.index("model") :])
def test_shared_code_knows_no_particular_task_or_scheme(folder):
    particular = re.compile(r"scnn\.(tasks\.(box|point|objects)|schemes\.(.*\.)?(Follow|Mean|Snippet|Sparse|Stack)$)")
    assert not list(filter(particular.match, imports(ROOT / "src/scnn" / folder)))


def test_hydras_internals_are_left_alone():
    assert not [name for name in imports(ROOT / "src") if "hydra._internal" in name]
