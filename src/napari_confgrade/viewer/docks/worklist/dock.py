"""The Worklist dock: a folder's slides, in the order that they need a pathologist."""

from functools import partial
from typing import Any

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import QCheckBox, QListView, QMainWindow, QSizePolicy

from napari_confgrade.lab.worklist import (
    AS_LISTED,
    BY_NAME,
    FILTERS,
    OFFERED,
    ORDERS,
    OVERRULED,
    TELLING_FILTERS,
    Item,
)
from napari_confgrade.viewer.docks.deciding.bar import DecisionBar
from napari_confgrade.viewer.docks.worklist import exporting
from napari_confgrade.viewer.docks.worklist.pixel_size import PixelSizeQuestion
from napari_confgrade.viewer.docks.worklist.rows import RowPainter, Rows
from napari_confgrade.viewer.widgets.basic import (
    Alert,
    Text,
    ask_file,
    ask_folder,
    button,
    choice,
    row,
    tooltip,
)
from napari_confgrade.viewer.widgets.dock import NARROW, Dock, follow, listen
from napari_confgrade.viewer.widgets.fields import TABLES, line
from napari_confgrade.viewer.widgets.keys import MICROSCOPE_KEYS
from napari_confgrade.viewer.widgets.placing import LEFT

_EMPTY = (
    "Open a folder of slides, or a folder of results. Slides are graded in the "
    "background, with the model in the Grade dock."
)
_TABLE_TIP = (
    "Take pixel sizes, patients, sites and reference grades from a table. With no folder open, "
    "open the slides that it lists, such as those worth a second look."
)


class WorklistDock(Dock):
    side, narrowest = LEFT, NARROW

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = self.workspace
        self.worklist = worklist = workspace.worklist
        self._current: Item | None = None
        folder = partial(ask_folder, self, "Open a folder", lambda path: worklist.open([path]))
        table = partial(ask_file, self, "A table of slides", workspace.intake.read_table, TABLES)
        self.table = button("Table…", _TABLE_TIP, table)
        self.pixel_size = PixelSizeQuestion(workspace)
        self.tally = button("", "List the slides that a reader graded otherwise.", self._discordant)
        self.export = exporting.FolderExport(workspace)
        self.offer_export = button("Export…", exporting.TIP, self._offer_export)
        self.reviewer = line("", "Your name, which is recorded with each decision.")
        # Not at each letter: in blind mode, Anna would see what Ann has answered.
        self.reviewer.editingFinished.connect(self._take_reviewer)
        self.blind = QCheckBox("Blind")
        self.blind.setToolTip(
            tooltip(
                "Hide the model's grade, flag, maps and order until you have answered. Tick it "
                "before opening the folder: an answer is blind only if the grade was never shown."
            )
        )
        self.blind.clicked.connect(worklist.set_blind)
        self.order = choice("The order of the slides.", *ORDERS, BY_NAME, AS_LISTED)
        self.filter = choice("Which slides are listed.", *FILTERS, *TELLING_FILTERS, OFFERED)
        self.search = line("Slide, patient or site", "")
        for field in self.reviewer, self.search:
            field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        for signal in self.order.activated, self.filter.activated, self.search.textEdited:
            signal.connect(self._arrange)
        self.sort = button("Sort again", "Rows stay put until you press this.", worklist.arrange)
        self.regrade = button("", "Replace the stale results. Decisions are kept.", self._regrade)
        self.rows, self._painter, self.list = Rows(workspace), RowPainter(workspace), QListView()
        self.list.setModel(self.rows)
        self.list.setItemDelegate(self._painter)
        self.list.setUniformItemSizes(True)
        self.list.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # a click first saves the note
        self.list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.list.setMinimumHeight(110)
        self.list.clicked.connect(self._open_row)
        self.list.activated.connect(self._open_row)
        self.list.verticalScrollBar().valueChanged.connect(self.rows.load_thumbnails)
        self.counts, self.message = Text(), Alert()
        self.restore = button(
            "Restore", "Put the backup of the decisions in place.", worklist.restore
        )
        self.restore.hide()
        self.decisions = DecisionBar.of(workspace)
        arranging = row(self.order, self.filter)
        for part, share in enumerate([3, 2]):
            arranging.layout().setStretch(part, share)
        self.fill(
            row(button("Folder…", _EMPTY, folder), self.table, self.offer_export),
            self.export,
            row("Reviewer", self.reviewer, self.blind, stretch=1),
            arranging,
            row(self.search, self.sort, stretch=0),
            self.pixel_size,
            self.counts,
            self.tally,
            self.regrade,
            self.list,
            self.message,
            self.restore,
            Text(MICROSCOPE_KEYS, style="font-size: 8pt;"),
            growing=self.list,
        )
        listen(self, self._reset, worklist.rearranged)
        listen(self, self._update, worklist.changed)
        listen(self, self._say, worklist.said)
        follow(self, self.session, self._show_reviewer, "reviewer")
        self._reset()

    def placed(self, window: QMainWindow) -> None:
        self.decisions.place(window)

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.restore.setVisible(self.worklist.damaged is not None)

    def _offer_export(self) -> None:
        self.export.setVisible(self.export.isHidden())

    def _arrange(self, *_: object) -> None:
        worklist = self.worklist
        worklist.order, worklist.filter = self.order.currentText(), self.filter.currentText()
        worklist.search = self.search.text()
        worklist.arrange()

    def _discordant(self) -> None:
        self.worklist.filter = "All" if self.worklist.filter == OVERRULED else OVERRULED
        self.worklist.arrange()

    def _regrade(self) -> None:
        self.workspace.queue.regrade(self.workspace.queue.stale)

    def _open_row(self, index: QModelIndex) -> None:
        if (item := self.rows.items[index.row()]) is not self.worklist.current:
            self.worklist.show(item)

    def _take_reviewer(self) -> None:
        if self.reviewer.isModified():
            self.worklist.set_reviewer(self.reviewer.text())

    def _show_reviewer(self) -> None:
        self.reviewer.setText(self.session.reviewer)

    def _reset(self) -> None:
        blind = self.session.blind
        self.rows.reset()
        self.blind.setChecked(blind)
        self.order.setEnabled(not blind)
        self.order.setCurrentText(BY_NAME if blind else self.worklist.order)
        self.filter.setCurrentText(self.worklist.filter)
        for name in TELLING_FILTERS:
            self.filter.model().item(self.filter.findText(name)).setEnabled(not blind)
        self._current = None
        self._update()

    def _update(self) -> None:
        folder, items, current = self.worklist.folder, self.worklist.items, self.worklist.current
        self.offer_export.setEnabled(bool(items))
        agreed, overruled = self.worklist.tally
        told = f"Agreed on {agreed:,} of {agreed + overruled:,}"
        leads = "Show all" if self.worklist.filter == OVERRULED else f"Show the other {overruled:,}"
        self.tally.setText(f"{told}. {leads}" if overruled else told)
        self.tally.setVisible(bool(agreed or overruled))
        self.tally.setEnabled(bool(overruled) and not self.session.blind)
        counts = f"{sum(item.decided for item in items):,} of {len(items):,} decided"
        if waiting := self.workspace.queue.waiting:
            counts += f", {len(waiting):,} to grade"
            counts += "" if self.session.model else ": choose a model in the Grade dock"
        self.counts.setText(counts if folder else _EMPTY)
        self.counts.setToolTip(tooltip(f"Kept in {folder.store.folder}" if folder else ""))
        stale = self.workspace.queue.stale
        self.regrade.setText(f"Grade the {len(stale):,} stale again")
        self.regrade.setVisible(bool(stale and self.session.model))
        if current is not self._current and current in self.rows.items:
            self._current = current
            self.list.setCurrentIndex(self.rows.index(self.rows.items.index(current)))
        self.rows.load_thumbnails(self.list.verticalScrollBar().value())
        self.list.viewport().update()
