"""Checking for a screen without Qt, which would abort the process if there were none."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from napari_confgrade.errors import ConfgradeError

SCREEN = "1366x768x24"


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY"]))


def check_display() -> None:
    """Raise ConfgradeError unless napari can open a window."""
    if not any(map(find_spec, ["PyQt6", "PySide6", "PyQt5"])):
        raise ConfgradeError('napari needs a Qt binding: run `pip install "napari[pyqt6]"`.')
    if not has_display():
        raise ConfgradeError(
            "There is no display for napari: run this on a desktop, or use confgrade grade."
        )


def rerun_hidden(arguments: list[str]) -> None:
    """Run the confgrade command with these arguments under Xvfb. Raises ConfgradeError."""
    if not shutil.which("xvfb-run"):
        raise ConfgradeError(
            "There is neither a display nor Xvfb for the screenshot: "
            "run `make system` in a clone, or pass --no-viewer."
        )
    confgrade = [sys.executable, "-m", "napari_confgrade.cli", *arguments]
    if subprocess.run(["xvfb-run", "-a", "-s", f"-screen 0 {SCREEN}", *confgrade]).returncode:
        raise ConfgradeError("napari failed on the virtual screen: see its message above.")
