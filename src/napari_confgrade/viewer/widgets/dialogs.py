"""File dialogs. Each calls `then` with the chosen path, unless the user cancels."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QWidget

TABLES = "Tables (*.csv *.tsv *.txt *.xlsx *.xlsm *.xls *.ods);;All files (*)"


def ask_folder(parent: QWidget, title: str, then: Callable[[Path], object]) -> None:
    if path := QFileDialog.getExistingDirectory(parent, title):
        then(Path(path))


def ask_file(parent: QWidget, title: str, then: Callable[[Path], object], kinds: str = "") -> None:
    if path := QFileDialog.getOpenFileName(parent, title, "", kinds)[0]:
        then(Path(path))


def ask_new_file(
    parent: QWidget, title: str, name: str, then: Callable[[Path], object], ending: str = ""
) -> None:
    """Ask where to save, suggesting `name`. The `ending` is added if the user leaves it out."""
    while typed := QFileDialog.getSaveFileName(parent, title, name)[0]:
        name = typed if typed.lower().endswith(ending) else typed + ending
        # The dialog confirms overwriting only the name that was typed, so it may have to ask again.
        if name == typed or not Path(name).exists():
            then(Path(name))
            return


def open_in_browser(path: Path) -> bool:
    return QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.absolute())))
