name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: python -m pip install --editable ".[dev]"
      - if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy && lint-imports
      - run: python -m pytest
