"""The Worklist dock: a folder's slides to review, with sorting, filters and export."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import QListView, QMainWindow, QSizePolicy

from napari_confgrade.api.exporting import EXPORT_FOLDER, export
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.facts import kind_of
from napari_confgrade.lab.worklist import (
    AS_LISTED,
    BY_NAME,
    FILTERS,
    OFFERED,
    ORDERS,
    OVERRULED,
    TELLING_FILTERS,
    WorklistItem,
)
from napari_confgrade.slides.pixel_size import parse_pixel_size
from napari_confgrade.viewer.docks.base import NARROW, Dock, Panel, TaskPanel
from napari_confgrade.viewer.docks.decision_bar import DecisionBar
from napari_confgrade.viewer.docks.worklist_rows import RowModel, RowPainter
from napari_confgrade.viewer.widgets.controls import (
    button,
    checkbox,
    choice,
    line,
    make_editable,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dialogs import TABLES, ask_file, ask_folder
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.placing import LEFT
from napari_confgrade.viewer.widgets.text import Alert, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import counted, listed

_EMPTY = (
    "Open a folder of slides, or a folder of results. Slides are graded in the "
    "background, with the model in the Grade dock."
)
_BLIND_TIP = (
    "Hide the model's grade, flag, maps and order until you have answered. Tick it before opening "
    "the folder: an answer is blind only if the grade was never shown."
)
_KEYS = (
    "Q 2×, W 10×, R 20×, E 40×, F whole slide, J next lesion, D draw to teach, "
    "H hide maps (or hold G), M ruler, "
    "P photo, K rotate, L label"
)
_TABLE_TIP = (
    "Take pixel sizes, patients, sites and reference grades from a table. With no folder open, "
    "open the slides that it lists, such as those worth a second look."
)
OBJECTIVES = "40× (0.25 µm/px)", "20× (0.5 µm/px)", "10× (1 µm/px)", "5× (2 µm/px)"
_SIZE_TIP = (
    "An objective stands for a scanner's usual pixel size. A camera on a microscope can differ "
    "from that by half: measure its µm/px on a stage micrometer."
)
_EXPORT_TIP = (
    "Reports, tables and labels for all the slides. They hold the grades, so your later answers "
    "in this folder do not count as blind."
)


class WorklistDock(Dock):
    side, narrowest = LEFT, NARROW

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = self.workspace
        self.worklist = worklist = workspace.worklist
        self._current: WorklistItem | None = None
        folder = partial(ask_folder, self, "Open a folder", lambda path: worklist.open([path]))
        table = partial(ask_file, self, "A table of slides", workspace.intake.read_table, TABLES)
        self.table = button("Table…", _TABLE_TIP, table)
        self.pixel_size = PixelSizeQuestion(workspace)
        self.tally = button("", "List the slides that a reader graded otherwise.", self._discordant)
        self.export = FolderExport(workspace)
        self.offer_export = button("Export…", _EXPORT_TIP, self._toggle_export)
        ask = partial(ask_folder, self, "The other reader's folder", worklist.merge)
        self.merge = button("Merge…", "Add another reader's folder of the same slides.", ask)
        self.reviewer = line("", "Your name, which is recorded with each decision.", tab_stop=False)
        # Not on each keystroke: in blind mode, typing Anna would briefly show Ann's answers.
        self.reviewer.editingFinished.connect(self._take_reviewer)
        self.blind = checkbox("Blind", _BLIND_TIP, self._set_blind)
        self.order = choice("The order of the slides.", *ORDERS, BY_NAME, AS_LISTED)
        self.filter = choice("Which slides are listed.", *FILTERS, *TELLING_FILTERS, OFFERED)
        self.search = line("Slide, patient or site", tab_stop=False)
        for signal in self.order.activated, self.filter.activated, self.search.textEdited:
            signal.connect(self._arrange)
        self.sort = button("Sort again", "Rows stay put until you press this.", worklist.arrange)
        tip = "Replace the stale results. Decisions are kept."
        self.regrade = button("", tip, workspace.queue.regrade_stale)
        self.rows, self.list = RowModel(workspace), QListView()
        self.list.setModel(self.rows)
        self.list.setItemDelegate(RowPainter(self.list))
        self.list.setUniformItemSizes(True)
        self.list.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # a click first saves the note
        self.list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.list.setMinimumHeight(110)
        self.list.clicked.connect(self._open_row)
        self.list.activated.connect(self._open_row)
        self.list.verticalScrollBar().valueChanged.connect(self.rows.load_thumbnails)
        self.counts, self.message = Text(), Alert()
        tip = "Put the backup of the decisions in place."
        self.restore = button("Restore", tip, worklist.restore)
        self.restore.hide()
        self.decisions = DecisionBar.of(workspace)
        arranging = row(self.order, self.filter)
        for part, share in enumerate([3, 2]):
            arranging.layout().setStretch(part, share)
        self.fill(
            row(button("Folder…", _EMPTY, folder), self.table, self.merge, self.offer_export),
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
            Text(_KEYS, style="font-size: 8pt;"),
            growing=self.list,
        )
        self.listen(self._reset, worklist.rearranged)
        self.listen(self._update, worklist.changed)
        self.listen(self._say, worklist.said)
        self.follow(self._show_reviewer, "reviewer")
        self._reset()

    def placed(self, window: QMainWindow) -> None:
        self.decisions.place(window)

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.restore.setVisible(self.worklist.damaged is not None)

    def _toggle_export(self) -> None:
        self.export.setVisible(self.export.isHidden())

    def _arrange(self, *_: object) -> None:
        worklist = self.worklist
        worklist.order, worklist.filter = self.order.currentText(), self.filter.currentText()
        worklist.search = self.search.text()
        worklist.arrange()

    def _discordant(self) -> None:
        self.worklist.filter = "All" if self.worklist.filter == OVERRULED else OVERRULED
        self.worklist.arrange()

    def _set_blind(self, blind: bool) -> None:
        if blind != self.session.blind:  # equal if the box was set by code, not by a click
            self.worklist.set_blind(blind)

    def _open_row(self, index: QModelIndex) -> None:
        item = self.rows.items[index.row()]
        if item is not self.worklist.current:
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
        self.merge.setEnabled(bool(items))
        agreed, overruled = self.worklist.tally
        agreement = f"Agreed on {agreed:,} of {agreed + overruled:,}"
        offer = "Show all" if self.worklist.filter == OVERRULED else f"Show the other {overruled:,}"
        self.tally.setText(f"{agreement}. {offer}")
        self.tally.setVisible(bool(overruled))
        self.tally.setEnabled(not self.session.blind)
        counts = f"{sum(item.decided for item in items):,} of {len(items):,} decided"
        if disputed := sum(item.disputed for item in items):
            counts += f", {disputed:,} in dispute"
        if waiting := self.workspace.queue.waiting:
            counts += f", {len(waiting):,} to grade"
            counts += "" if self.session.model else ": choose a model in the Grade dock"
        if agreed and not overruled:
            counts += f". {agreement}"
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


class PixelSizeQuestion(Panel):
    """Asks for the pixel size of each file type that states none, then offers to change it."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._kind, self._reopened = "", False
        self.question, self.size = Alert(), choice(_SIZE_TIP, *OBJECTIVES)
        make_editable(self.size, "µm/px, or the objective").returnPressed.connect(self._apply)
        self.size.setCurrentIndex(-1)
        self.apply = button("Use for all", "For every such file, now and later.", self._apply)
        self.change = button("", "Give these files another pixel size.", self._reopen)
        self._asking = stack(self.question, row(self.size, self.apply, stretch=0))
        stack(self._asking, self.change, into=self)
        self.listen(self._update, workspace.worklist.changed)
        self.follow(self._update, "slide", "settings")

    def _update(self) -> None:
        folder, current = self.workspace.worklist.folder, self.workspace.worklist.current
        lacking, kind = self.workspace.intake.lacking, current and kind_of(current.source.path)
        given = folder and kind and folder.facts.pixel_sizes.get(kind)
        before, self._kind = self._kind, lacking[0] if lacking else kind or ""
        if self._kind != before:  # the last answer was for other files
            self.size.setCurrentIndex(-1)
        asking = bool(lacking or (given and self._reopened))
        if asking and (self._asking.isHidden() or self._kind != before):
            files = counted(lacking[1], f"{self._kind} file") if lacking else f"{self._kind} files"
            self.question.setText(f"Grading needs a pixel size. What is it, for the {files} here?")
        self._asking.setVisible(asking)
        self.change.setText(f"{kind} files: {given:g} µm/px. Change…" if given else "")
        self.change.setVisible(bool(given) and not asking)
        self.setVisible(asking or bool(given))

    def _reopen(self) -> None:
        self._reopened = True
        self._update()

    def _apply(self) -> None:
        try:
            mpp = parse_pixel_size(self.size.currentText())
        except ConfgradeError as error:
            self.question.setText(error.message)
            return
        self._reopened = False
        self.size.clearFocus()
        self.workspace.intake.set_pixel_size(self._kind, mpp)


class FolderExport(Panel):
    """A form that exports the open folder's reports and tables. Later answers are not blind."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        shown = "out", "reports", "geojson", "tables", "similar"
        self.form = Form(export, shown, out=f"results/{EXPORT_FOLDER}")
        self.start = button("Export", _EXPORT_TIP, self._run)
        self.job = TaskPanel(workspace, self.form)
        stack(self.form, self.start, self.job, into=self)
        self.hide()

    def _run(self) -> None:
        if folder := self.workspace.worklist.folder:
            # The export marks the grades as seen by the login, but not by this window's reviewer.
            entries = folder.store.entries().values()
            self.workspace.unblinding.record_seen(
                entry.row.get("fingerprint", "") for entry in entries
            )
            job = partial(export, folder.store.folder, **self.form.read())
            self.job.task.start(job, self._done)

    def _done(self, _: Path) -> None:
        self.hide()
        said = [self.job.task.summary, *self.job.task.notices]
        self.workspace.worklist.said.emit(listed(said, most=4, separator="\n"))
