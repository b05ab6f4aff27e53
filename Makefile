PYTHON ?= python3
BIN := .venv/bin
# On Linux the tests always get a virtual screen, so that no window takes the keyboard.
HIDDEN := $(if $(filter Linux,$(shell uname)),xvfb-run -a -s "-screen 0 1366x768x24")

.PHONY: demo test lint system

demo: system .venv/installed
	$(BIN)/confgrade demo

test: system lint
	OMP_NUM_THREADS=1 $(HIDDEN) $(BIN)/pytest --numprocesses 2 --dist worksteal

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
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[dev]'
	touch $@
