"""Fields for the forms of the Thresholds and Train docks."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from qtpy.QtCore import QEvent, QObject, Qt, QUrl, Signal
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QLineEdit,
    QWidget,
)

from napari_confgrade.confidence.scale import PRESETS, Scale, load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import number
from napari_confgrade.viewer.widgets.basic import ask_file, button, choice, row, tooltip
from napari_confgrade.wording import quoted

TABLES = "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
_TIP_ROLE = Qt.ItemDataRole.ToolTipRole
Ask = Callable[[Callable[[Path], object]], None]


class PathField(QWidget):
    """A path to type, or to pick in the dialog that `ask` opens."""

    changed = Signal()

    def __init__(self, hint: str, tip: str, ask: Ask) -> None:
        super().__init__()
        self.line = line(hint, tip)
        self.line.editingFinished.connect(self.changed)
        row(self.line, button("Choose…", tip, lambda: ask(self.set)), stretch=0, into=self)

    @property
    def path(self) -> Path | None:
        text = self.line.text().strip()
        return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111  # never raises

    def set(self, path: Path) -> None:
        self.line.setText(str(path))
        self.changed.emit()


class ScaleField(QWidget):
    """A preset or a scale's file. `unset` names a first choice that is no scale."""

    changed = Signal()

    def __init__(self, unset: str = "") -> None:
        super().__init__()
        self.box = steady(choice("The grades, from mildest to worst."))
        if unset:
            self.box.addItem(unset)
        for name, scale in PRESETS.items():
            self.box.addItem(name, name)
            self.box.setItemData(self.box.count() - 1, ", ".join(scale.grades), _TIP_ROLE)
        self.box.currentIndexChanged.connect(self.changed)
        tip = 'Your own grades, as JSON: {"grades": ["mild", "severe"], "costs": "linear"}'
        row(self.box, button("File…", tip, self._ask), stretch=0, into=self)

    @property
    def name(self) -> str | None:
        return self.box.currentData()

    def read(self) -> Scale | None:
        """Raises ConfgradeError for a file that is no scale."""
        return load_scale(self.name) if self.name else None

    def set(self, path: Path) -> None:
        self.box.addItem(path.name, str(path))
        self.box.setCurrentIndex(self.box.count() - 1)

    def _ask(self) -> None:
        ask_file(self, "Choose a scale", self.set, "Scales (*.json)")


class _NoWheel(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def steady(field: QComboBox | QAbstractSpinBox) -> QComboBox | QAbstractSpinBox:
    """A field that keeps its value while the wheel scrolls the dock past it."""
    field.installEventFilter(_NoWheel(field))
    return field


def line(hint: str, tip: str) -> QLineEdit:
    made = QLineEdit()
    made.returnPressed.connect(made.clearFocus)  # the reviewer's keys then work again
    made.setPlaceholderText(hint)
    made.setToolTip(tooltip(tip))
    return made


def percentage(value: float, tip: str, *, most: float = 99.9) -> QDoubleSpinBox:
    made = steady(QDoubleSpinBox())
    made.setDecimals(1)
    made.setRange(0.1, most)
    made.setValue(value)
    made.setSuffix("%")
    made.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    made.setAlignment(Qt.AlignmentFlag.AlignCenter)
    made.setStyleSheet("QAbstractSpinBox { min-width: 52px; max-width: 52px; padding: 1px; }")
    made.setToolTip(tooltip(tip))
    return made


def form(rows: Mapping[str, QWidget], into: QWidget | None = None) -> QWidget:
    """Fields beside their captions."""
    made = into or QWidget()
    layout = QFormLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(3)
    for caption, field in rows.items():
        layout.addRow(caption, field)
    return made


def number_in(field: QLineEdit, name: str) -> float | None:
    """None for an empty field. Raises ConfgradeError for what is no number."""
    text = field.text().strip()
    value = number(text)
    if text and (value is None or not math.isfinite(value)):
        raise ConfgradeError(f"The {name} cannot be {quoted(text)}: type a number.")
    return value


def open_in_browser(path: Path) -> bool:
    return QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.absolute())))
