PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo tables test lint gpu-check zoo

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python train.py

# ARGS takes further overrides, such as ARGS=data.root=FOLDER. After a break, the same command goes on.
tables: setup
	$(BIN)/python train.py experiment=table1 data=sky wandb.group=tables sweep.jobs_per_device=2 $(ARGS)
	$(BIN)/python train.py experiment=table1 data=sky wandb.group=tables sweep.jobs_per_device=2 backbone=resnet18 seed=1,2 $(ARGS)

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: setup
	.ci/gpu-check

# torchvision does not import beside the CPU build of the pinned torch, so these tests get their own environment.
zoo: .venv-zoo/.installed
	.venv-zoo/bin/python -m pytest tests/network/test_zoo.py tests/acceleration/test_public_models.py

.venv-zoo/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-zoo
	.venv-zoo/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 pytest hypothesis --editable '.[zoo]'
	touch $@
