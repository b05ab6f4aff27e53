"""The Worklist dock: a folder's slides, in the order that they need a pathologist."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import QCheckBox, QLineEdit, QListView, QSizePolicy

from napari_confgrade.progress import Notice, Progress
from napari_confgrade.review.worklist import BY_NAME, FILTERS, ORDERS, TELLING_FILTERS, Item
from napari_confgrade.viewer.docks.base import Dock, listen
from napari_confgrade.viewer.docks.deciding import DecisionPanel
from napari_confgrade.viewer.docks.rows import RowPainter, Rows
from napari_confgrade.viewer.docks.widgets import (
    Message,
    Text,
    ask_file,
    ask_folder,
    button,
    choice,
    row,
    tooltip,
)
from napari_confgrade.viewer.keys import MICROSCOPE_KEYS, Keys
from napari_confgrade.viewer.tasks import Lane
from napari_confgrade.wording import counted, listed

_EMPTY = (
    "Open a folder of slides, or the results of confgrade grade. Slides are graded in the "
    "background, with the model in the Grade dock."
)


class WorklistDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        review, self._lane = self.review, Lane(self)
        self._current: Item | None = None
        folder = partial(ask_folder, self, "Open a folder", lambda path: review.open([path]))
        table = partial(ask_file, self, "A table of slides and patients", review.read_patients)
        export = partial(ask_folder, self, "Export into", self.export)
        self._needs_worklist = [
            button("Patients…", "Group the slides by a table of slides and patients.", table),
            button("Export…", "Reports, tables and labels for all the slides.", export),
        ]
        self.reviewer = QLineEdit(review.reviewer)
        self.reviewer.setToolTip(tooltip("Your name, which is recorded with each decision."))
        # Not at each letter: in blind mode, Anna would see what Ann has answered.
        self.reviewer.editingFinished.connect(lambda: review.set_reviewer(self.reviewer.text()))
        self.blind = QCheckBox("Blind")
        self.blind.setToolTip(
            tooltip(
                "Hide the model's grade, flag, maps and order until you have answered. Tick it "
                "before opening the folder: an answer is blind only if the grade was never shown."
            )
        )
        self.blind.clicked.connect(review.set_blind)
        self.order = choice("The order of the slides.", *ORDERS, BY_NAME)
        self.filter = choice("Which slides are listed.", *FILTERS, *TELLING_FILTERS)
        self.search = QLineEdit()
        self.search.setPlaceholderText("Find a slide or patient")
        for field in self.reviewer, self.search:
            field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
            field.returnPressed.connect(field.clearFocus)
        for signal in self.order.activated, self.filter.activated, self.search.textEdited:
            signal.connect(self._arrange)
        self.sort = button("Sort again", "Rows stay put until you press this.", review.arrange)
        self.regrade = button("", "Replace the stale results. Decisions are kept.", self._regrade)
        self.rows, self._painter, self.list = Rows(review), RowPainter(review), QListView()
        self.list.setModel(self.rows)
        self.list.setItemDelegate(self._painter)
        self.list.setUniformItemSizes(True)
        self.list.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # a click first saves the note
        self.list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.list.setMinimumHeight(110)
        self.list.clicked.connect(self._open_row)
        self.list.activated.connect(self._open_row)
        self.counts, self.message, self.keys = Text(), Message(), Keys(self, self.desk)
        self.decisions = DecisionPanel(self.desk, review, self.keys)
        for part in (
            row(button("Folder…", _EMPTY, folder), *self._needs_worklist),
            row("Reviewer", self.reviewer, self.blind, stretch=1),
            row(self.order, self.filter),
            row(self.search, self.sort, stretch=0),
            self.counts,
            self.regrade,
            self.list,
            self.message,
            self.decisions,
            Text(MICROSCOPE_KEYS, style="font-size: 8pt;"),
        ):
            self.column.addWidget(part, int(part is self.list))
        listen(self, self._reset, review.rearranged)
        listen(self, self._update, review.changed)
        listen(self, self.message.setText, review.said)
        self._reset()

    def export(self, folder: Path) -> None:
        from napari_confgrade.exports.job import Exported, export_all

        notices: list[str] = []

        def step(progress: Progress) -> None:
            if isinstance(progress, Notice):
                notices.append(progress.stage)
                return
            count = f" {progress.done:,} of {progress.total:,}" if progress.total else ""
            self.message.setText(progress.stage + count)

        def done(exported: Exported) -> None:
            slides = counted(len(exported.slides), "slide")
            said = f"Exported {slides} and {counted(exported.labels, 'label')} into {folder}."
            self.message.setText(listed([said, *notices], most=4, separator="\n"))

        if worklist := self.review.worklist:
            job = export_all(worklist.store.folder, folder)
            self._lane.start(job, done=done, failed=self.message.setText, progress=step)

    def _arrange(self, *_: object) -> None:
        review = self.review
        review.order, review.filter = self.order.currentText(), self.filter.currentText()
        review.search = self.search.text()
        review.arrange()

    def _regrade(self) -> None:
        review = self.review
        if review.worklist and review.background:
            review.background.regrade(i for i in review.worklist.items.values() if i.stale)
            if review.current and review.current.stale:
                self.desk.run()
            self._update()

    def _open_row(self, index: QModelIndex) -> None:
        if (item := self.rows.items[index.row()]) is not self.review.current:
            self.review.show(item)

    def _reset(self) -> None:
        review = self.review
        self.rows.reset()
        self.reviewer.setText(review.reviewer)
        self.blind.setChecked(review.blind)
        self.order.setEnabled(not review.blind)
        self.order.setCurrentText(BY_NAME if review.blind else review.order)
        self.filter.setCurrentText(review.filter)
        for name in TELLING_FILTERS:
            self.filter.model().item(self.filter.findText(name)).setEnabled(not review.blind)
        self._current = None
        self._update()

    def _update(self) -> None:
        review, worklist = self.review, self.review.worklist
        items = list(worklist.items.values()) if worklist else []
        for part in *self._needs_worklist, self.decisions:
            part.setEnabled(bool(items))
        waiting = set(review.background.waiting if review.background else [])
        counts = f"{sum(item.decided for item in items):,} of {len(items):,} decided"
        if waiting:
            counts += f", {len(waiting):,} to grade"
            counts += "" if self.session.model else ": choose a model in the Grade dock"
        self.counts.setText(counts if worklist else _EMPTY)
        self.counts.setToolTip(tooltip(f"Kept in {worklist.store.folder}" if worklist else ""))
        stale = sum(bool(item.stale) and item not in waiting for item in items)
        self.regrade.setText(f"Grade the {stale:,} stale again")
        self.regrade.setVisible(bool(stale and self.session.model))
        if review.current is not self._current and review.current in self.rows.items:
            self._current = review.current
            self.list.setCurrentIndex(self.rows.index(self.rows.items.index(review.current)))
        self.list.viewport().update()
