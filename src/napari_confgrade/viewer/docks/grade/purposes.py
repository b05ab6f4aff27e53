"""What each model in the chooser is for."""

import textwrap
from functools import partial

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import QComboBox, QStyledItemDelegate, QStyleOptionViewItem

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.models.folder import open_model
from napari_confgrade.models.purpose import describe_purpose, describe_record
from napari_confgrade.viewer.widgets.basic import Text, tooltip
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace

PURPOSE = Qt.ItemDataRole.AccessibleDescriptionRole
_LINE_LETTERS, _LINES = 52, 6


class Purposes(Text):
    """Describes each model in the box's list, and the chosen one here until a grade needs the room.

    An item's data is the address of its model.
    """

    def __init__(self, workspace: Workspace, box: QComboBox) -> None:
        super().__init__(style=SMALL)
        self._session, self._box = workspace.session, box
        self._worker = workspace.loop.worker(self)
        self._known: dict[str, str] = {}
        box.setItemDelegate(_WithPurpose(box))
        box.view().setTextElideMode(Qt.TextElideMode.ElideNone)
        box.view().setMinimumWidth(box.fontMetrics().averageCharWidth() * (_LINE_LETTERS + 14))
        follow(self, self._session, self._update, "result", "concealed")

    def describe(self) -> None:
        """Call it when the box's items have changed."""
        addresses = filter(None, map(self._box.itemData, range(self._box.count())))
        job = partial(_read, list(addresses))
        self._worker.start(job, done=self._take, failed=self._session.say)
        self._take(self._known)

    def _take(self, known: dict[str, str]) -> None:
        self._known = known
        for index in range(self._box.count()):
            self._box.setItemData(index, known.get(self._box.itemData(index)), PURPOSE)
        self._update()

    def _update(self) -> None:
        purpose = self._box.currentData(PURPOSE) or ""
        self._box.setToolTip(tooltip(purpose or "The model that grades."))
        self.setText("" if self._session.shown else purpose)


class _WithPurpose(QStyledItemDelegate):
    def initStyleOption(self, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        super().initStyleOption(option, index)
        lines = textwrap.wrap(index.data(PURPOSE) or "", _LINE_LETTERS, max_lines=_LINES)
        option.text = "\N{LINE SEPARATOR}    ".join([option.text, *lines])


def _read(addresses: list[str]) -> dict[str, str]:
    known = {}
    for address in addresses:
        try:
            model = open_model(address)
            older = "An older version. " if model.built_in and "-v" in address else ""
            known[address] = f"{older}{describe_purpose(model.info)} {describe_record(model)}"
        except ConfgradeError as error:
            known[address] = error.message
    return known
