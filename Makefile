PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
WORKERS ?= 3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILED := $(shell find */hopsteer_* -name '*.pyx' -o -name '*.pxd') $(wildcard agent/verbs_shim/*.*)

.PHONY: install demo test test-rxe test-install fuzz soak lint check stubs clean

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Hopsteer needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py $(COMPILED) | $(BIN)/python
	@echo "Installing Hopsteer into .venv and compiling it; this takes a minute or two."
	$(PIP_INSTALL) --editable '.[test]'
	@$(BIN)/python -m compileall -q */hopsteer*
	@touch $@

# By name, since installing the extra would compile everything again. The generators hold protobuf back, so
# the product's own dependencies are resolved with them.
.venv/installed-dev: pyproject.toml | .venv/installed
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["dependencies"], *project["optional-dependencies"]["dev"][1:], sep="\n")' > .venv/dev.txt
	$(PIP_INSTALL) --requirement .venv/dev.txt
	@touch $@

demo: install
	$(BIN)/hopsteer demo

# A file's tests share servers, so they stay together. Many wait on the clock, so workers may outnumber cores.
test: install
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

test-rxe: install
	$(BIN)/python -m pytest tests/rxe --timeout 600

# Of what is committed. Each line compiles it afresh.
test-install:
	$(PYTHON) tests/release/install.py wheel
	$(NEWEST_PYTHON) tests/release/install.py git

fuzz: install .venv/installed-dev
	$(BIN)/python benchmarks/fuzz.py

soak: install
	$(BIN)/python -m benchmarks.soak

lint: install .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

stubs: .venv/installed-dev
	$(BIN)/python proto/generate.py

clean:
	rm -rf .venv build dist *.egg-info
	find */hopsteer_* -name '*.so' -delete
