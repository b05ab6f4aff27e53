"""A table's grades, which the user drags into order."""

from collections.abc import Sequence

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QListWidget, QWidget

from napari_confgrade.viewer.widgets.basic import Text, button, row, stack
from napari_confgrade.viewer.widgets.plots import SMALL

_MOST_IN_VIEW = 8


class GradeOrder(QWidget):
    """`chosen` is None until the user has moved a grade, or confirmed the order."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.chosen: tuple[str, ...] | None = None
        self.list = QListWidget()
        self.list.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.model().rowsMoved.connect(self._choose)
        self.up = button("▲", "Make the selected grade milder.", lambda: self._move(-1))
        self.down = button("▼", "Make the selected grade worse.", lambda: self._move(1))
        self.confirm = button("This order", "The grades are in order.", self._choose)
        heading = Text("The table's grades. Drag them into order, the mildest on top.", style=SMALL)
        buttons = stack(self.up, self.down, self.confirm)
        stack(heading, row(self.list, buttons, stretch=0), into=self)
        self.hide()

    def offer(self, grades: Sequence[str], *, settled: bool) -> None:
        self.list.clear()
        self.list.addItems(grades)
        rows = min(len(grades), _MOST_IN_VIEW)
        self.list.setFixedHeight(max(rows * self.list.sizeHintForRow(0) + 8, 72))
        self.confirm.setVisible(not settled)
        self.setVisible(bool(grades))

    def _move(self, by: int) -> None:
        if (place := self.list.currentRow()) >= 0 and 0 <= place + by < self.list.count():
            self.list.insertItem(place + by, self.list.takeItem(place))
            self.list.setCurrentRow(place + by)
            self._choose()

    def _choose(self, *_: object) -> None:
        self.chosen = tuple(self.list.item(place).text() for place in range(self.list.count()))
        self.changed.emit()
