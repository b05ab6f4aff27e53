"""Buttons, fields, tables and layouts, as the docks use them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QGridLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from napari_confgrade.viewer.widgets.text import tooltip

MAX_ROWS = 500


def button(text: str, tip: str, clicked: Callable[[], object]) -> QPushButton:
    made = QPushButton(text.replace("&", "&&"))
    made.setToolTip(tooltip(tip))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys with the viewer
    made.clicked.connect(lambda *_: clicked())
    return made


def choice(tip: str, *items: str, box: QComboBox | None = None) -> QComboBox:
    """A drop-down that shrinks with the dock and ignores the wheel. `box` is one to set up."""
    made = QComboBox() if box is None else box
    made.addItems(items)
    made.setToolTip(tooltip(tip))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    made.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    made.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    made.installEventFilter(_NoWheel(made))
    return made


def set_items(box: QComboBox, items: Sequence[str]) -> None:
    """Replace a drop-down's items. If they are the same, its selection stays."""
    if list(items) != [box.itemText(index) for index in range(box.count())]:
        box.clear()
        box.addItems(items)


def make_editable(box: QComboBox, hint: str = "") -> QLineEdit:
    """Let the user type into a drop-down too. Returns its text field."""
    box.setEditable(True)
    box.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # or typed digits would be taken as decisions
    box.lineEdit().setPlaceholderText(hint)
    return box.lineEdit()


def checkbox(text: str, tip: str, toggled: Callable[[bool], object]) -> QCheckBox:
    made = QCheckBox(text)
    made.setToolTip(tooltip(tip))
    made.toggled.connect(toggled)
    return made


def row(
    *parts: QWidget | str, stretch: int | None = None, into: QWidget | None = None, spacing: int = 4
) -> QWidget:
    """Widgets side by side; a string is a caption. The part at `stretch` takes the spare room."""
    return _line_up(QHBoxLayout, parts, stretch, into, spacing)


def stack(
    *parts: QWidget, stretch: int | None = None, into: QWidget | None = None, spacing: int = 2
) -> QWidget:
    """Widgets from the top down, laid out `into` a given widget or in a new one."""
    return _line_up(QVBoxLayout, parts, stretch, into, spacing)


def _line_up(
    kind: type, parts: Sequence[QWidget | str], stretch: int | None, into: QWidget, spacing: int
) -> QWidget:
    made = into or QWidget()
    layout = kind(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for index, part in enumerate(parts):
        layout.addWidget(QLabel(part) if isinstance(part, str) else part, int(index == stretch))
    return made


def pixmap(pixels: np.ndarray) -> QPixmap:
    """A Qt picture of a uint8 RGB array."""
    height, width, _ = pixels.shape
    content = pixels.tobytes()
    image = QImage(content, width, height, 3 * width, QImage.Format.Format_RGB888)
    return QPixmap.fromImage(image.copy())


class _NoWheel(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def line(hint: str, tip: str = "", *, tab_stop: bool = True) -> QLineEdit:
    """A text field that gives up the focus on Enter, so that the shortcut keys work again."""
    made = QLineEdit()
    made.setFocusPolicy(Qt.FocusPolicy.StrongFocus if tab_stop else Qt.FocusPolicy.ClickFocus)
    made.returnPressed.connect(made.clearFocus)
    made.setPlaceholderText(hint)
    made.setToolTip(tooltip(tip))
    return made


def percentage(value: float, tip: str) -> QDoubleSpinBox:
    made = QDoubleSpinBox()
    made.installEventFilter(_NoWheel(made))
    made.setDecimals(1)
    made.setRange(0.1, 99.9)
    made.setValue(value)
    made.setSuffix("%")
    made.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    made.setAlignment(Qt.AlignmentFlag.AlignCenter)
    made.setStyleSheet("QAbstractSpinBox { min-width: 52px; max-width: 52px; padding: 1px; }")
    made.setToolTip(tooltip(tip))
    return made


def captioned(rows: Mapping[str, QWidget]) -> QWidget:
    """A form with one row for each entry: its caption on the left, its widget on the right."""
    made = QWidget()
    layout = QFormLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(3)
    for caption, field in rows.items():
        layout.addRow(caption, field)
    return made


def list_table(headings: Mapping[str, str]) -> QTableWidget:
    """A read-only table whose rows can be selected. `headings` maps each title to its tooltip."""
    table = QTableWidget(0, len(headings))
    table.setHorizontalHeaderLabels(list(headings))
    for column, tip in enumerate(headings.values()):
        table.horizontalHeaderItem(column).setToolTip(tooltip(tip))
    table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    table.horizontalHeader().setMinimumSectionSize(20)
    table.verticalHeader().hide()
    table.verticalHeader().setDefaultSectionSize(20)
    table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
    table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
    table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
    table.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    table.setWordWrap(False)
    table.setTextElideMode(Qt.TextElideMode.ElideMiddle)  # names often differ only at the end
    table.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    table.setMinimumHeight(90)
    return table


def fill_table(
    table: QTableWidget, rows: Sequence[Sequence[str]], tips: Sequence[str] = ()
) -> None:
    """Show rows of text in a table, each with an optional tooltip."""
    table.setRowCount(len(rows))
    for number, texts in enumerate(rows):
        for column, text in enumerate(texts):
            cell = QTableWidgetItem(text)
            cell.setToolTip(tooltip(tips[number]) if tips else "")
            table.setItem(number, column, cell)


def grid(into: QWidget, spacing: int = 2) -> QGridLayout:
    layout = QGridLayout(into)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    return layout


def clear(layout: QLayout) -> None:
    """Delete all the widgets in a layout."""
    while old := layout.takeAt(0):
        old.widget().hide()
        old.widget().deleteLater()
