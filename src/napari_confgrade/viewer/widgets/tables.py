"""A compact table whose rows are picked, and never edited."""

from collections.abc import Mapping

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget

from napari_confgrade.viewer.widgets.basic import tooltip

MAX_ROWS = 500


def list_table(headings: Mapping[str, str]) -> QTableWidget:
    """`headings` has each column's tooltip. The first column takes the spare room."""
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
    table.setTextElideMode(Qt.TextElideMode.ElideMiddle)  # a name ends in its number
    table.setSizePolicy(table.sizePolicy().Policy.Ignored, table.sizePolicy().Policy.Ignored)
    table.setMinimumHeight(90)
    return table
