PYTHON ?= python3
BIN := .venv/bin
# Only on Linux does each worker get a screen, and so a keyboard, of its own.
WORKERS := $(if $(filter Linux,$(shell uname)),2,0)
# Compiling every dependency at install takes minutes, so Python keeps what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs lowest system

demo: system .venv/installed
	$(BIN)/confgrade demo

test: system lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

quick: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not slow"

docs: .venv/installed
	$(BIN)/mkdocs build

# The wheel, on Python 3.11, with each dependency at its lowest declared version.
lowest: system .venv/installed
	rm -rf build/lowest
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv build --quiet --wheel --out-dir build/lowest/dist
	$(BIN)/uv venv --quiet --python 3.11 build/lowest/env
	$(BIN)/uv pip install --quiet --python build/lowest/env --resolution lowest-direct -r pyproject.toml
	$(BIN)/uv pip install --quiet --python build/lowest/env build/lowest/dist/*.whl "napari[pyqt6]" \
		hypothesis odfpy psutil pytest pytest-qt pytest-xvfb xlwt
	build/lowest/env/bin/pytest -W ignore -m "not slow" --ignore tests/cli/test_cluster.py
	build/lowest/env/bin/pytest -W ignore tests/encoders tests/importing tests/viewer/test_day.py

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
