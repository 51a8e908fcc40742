PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint wheel lock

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

# Installs the wheel outside this folder, with the newest dependencies that it allows, and runs it.
wheel:
	room=$$(mktemp -d) && trap 'rm -rf "$$room"' EXIT && mkdir "$$room/source" && \
	cp -r pyproject.toml README.md wmdistill experiments "$$room/source" && cd "$$room" && \
	$(PYTHON) -m venv env && env/bin/pip wheel --quiet --no-deps ./source && \
	env/bin/pip install --quiet --no-compile wmdistill-*.whl && \
	env/bin/wmdistill train --experiment=smoke --workdir=run && test -s run/report.html

# Needs uv.
lock:
	uv pip compile pyproject.toml --extra=dev --universal --python-version=$(shell cat .python-version) --upgrade \
		--no-header --no-annotate --quiet --output-file=constraints.txt
