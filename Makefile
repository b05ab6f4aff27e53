PYTHON ?= python3
BIN := .venv/bin
# Only on Linux does each worker get a screen, and so a keyboard, of its own.
WORKERS := $(if $(filter Linux,$(shell uname)),2,0)
# Compiling every dependency at install takes minutes, so Python keeps what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs system

demo: system .venv/installed
	$(BIN)/confgrade demo

test: system lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

quick: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not slow"

docs: .venv/installed
	$(BIN)/mkdocs build

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

system:
	@PYTHON=$(PYTHON) sh scripts/system.sh

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or newer: name one, as in make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile --editable '.[dev]'
	touch $@
