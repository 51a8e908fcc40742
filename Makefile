PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint lock

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/wmdistill train --experiment=demo --workdir=runs/demo

test: install
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	shellcheck --external-sources launch/*.sh .ci/run

# Needs uv. One file holds the versions for every supported Python.
lock:
	uv pip compile pyproject.toml --extra=dev --universal --python-version=3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file=constraints.txt
