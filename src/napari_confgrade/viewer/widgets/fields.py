"""Fields to type in."""

import math
from collections.abc import Mapping
from pathlib import Path

from qtpy.QtCore import QEvent, QObject, Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QLineEdit,
    QWidget,
)

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import number
from napari_confgrade.viewer.widgets.basic import tooltip
from napari_confgrade.wording import quoted

TABLES = "Tables (*.csv *.tsv *.txt *.xlsx *.xlsm *.xls *.ods);;All files (*)"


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


def captioned(rows: Mapping[str, QWidget]) -> QWidget:
    """Fields beside their captions."""
    made = QWidget()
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
