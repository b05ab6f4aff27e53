"""The Teach tab: draw and grade regions to teach the model, and see which grades changed."""

import shapely

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.findings import Finding
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import (
    MAX_ROWS,
    button,
    checkbox,
    choice,
    fill_table,
    list_table,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.text import SMALL, Alert, Text
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import counted, listed

DRAW_KEY, UNDO_KEY = "D", "Z"
_HEADINGS = {"Slide": "Click to go there.", "Was": "The model's grade.", "Now": "The new grade."}
_HOW = "Draw round some tissue, or a stroke across it, and press its grade's key."
_GUARDED = (
    "The model in use has a certificate or blind readings, so it stays as it is. Its taught "
    "successor is on probation, and its count starts from nothing."
)


class TeachPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._teaching = teaching = workspace.teaching
        self._lessons: list[Finding] = []
        self._shown: object = None
        self.draw_button = button(f"{DRAW_KEY}  Draw", _HOW, self.draw)
        self.undo = button(f"{UNDO_KEY}  Undo", "Take back your last lesson.", teaching.undo)
        tip = "Learn from this folder's graded regions and sign-outs."
        self.teach = button("Teach now", tip, teaching.teach)
        tip = "Each graded region teaches at once. After the first, so does each sign-out."
        self.automatic = checkbox("Live", tip, lambda on: setattr(teaching, "automatic", on))
        self.automatic.setChecked(teaching.automatic)
        self.switch = button("Switch to the taught model", _GUARDED, teaching.switch)
        self.status, self.warning = Text(style=SMALL), Alert()
        self.view = choice("What the table lists.", "Lessons", "Changed grades")
        self.view.currentIndexChanged.connect(lambda _: self._update())
        self.remove = button("Remove", "Remove the selected lesson.", self._remove)
        self.table = list_table(_HEADINGS)
        self.table.cellClicked.connect(lambda number, _: self._go(number))
        self.table.itemSelectionChanged.connect(self._update_remove)
        buttons = row(self.draw_button, self.undo, self.teach, self.automatic)
        parts = self.warning, self.status, self.switch, row(self.view, self.remove, stretch=0)
        stack(buttons, *parts, self.table, stretch=5, into=self)
        self.listen(self._update, teaching.changed)
        self.follow(self._update, "signout", "model", "blind")

    def draw(self) -> None:
        """Start drawing an outline, which teaches the model once the reader gives it a grade."""
        result = self.session.shown
        if not (result and result.maps.tiles):
            self.session.say("Lessons are drawn on a graded slide whose maps you can see.")
            return
        self.workspace.drawing.open(self._teaching.add_outline, stroke=result.maps.tiles.size)
        self.session.say(_HOW)

    def showEvent(self, event: object) -> None:
        self._update()

    def _update(self) -> None:
        if not self.isVisible():  # reading the lessons from the log is slow
            return
        teaching, problem = self._teaching, ""
        try:
            self._lessons = teaching.lessons
        except ConfgradeError as error:
            self._lessons, problem = [], error.message
        regraded, fitted = teaching.regraded, teaching.outcome and teaching.outcome.fitted
        self.view.setItemText(0, f"Graded regions: {len(self._lessons):,}")
        self.view.setItemText(1, f"Slides whose grade changed: {len(regraded):,}")
        headings = ["Slide", "Region", "Grade"]
        rows = [[each.slide, each.name, each.grade] for each in self._lessons[:MAX_ROWS]]
        if self.view.currentIndex():
            headings = list(_HEADINGS)
            rows = [[item.source.name, old, new] for item, old, new in regraded[:MAX_ROWS]]
        if (headings, rows) != self._shown:
            self._shown = headings, rows
            self.table.clearSelection()
            self.table.setHorizontalHeaderLabels(headings)
            fill_table(self.table, rows)
        tasks = teaching.learning, teaching.writing
        said = [problem, *(task.problem for task in tasks), fitted.harm if fitted else ""]
        said += [notice.stage for task in tasks for notice in task.notices]
        self.warning.setText(listed(dict.fromkeys(filter(None, said)), most=3, separator="\n"))
        self.status.setText(self._status())
        self.switch.setVisible(teaching.successor is not None)
        self.undo.setEnabled(teaching.can_undo)
        self._update_remove()

    def _status(self) -> str:
        teaching, model = self._teaching, self.session.model
        if teaching.learning.progress:
            return "Learning…"
        if not teaching.outcome:
            return _HOW
        if not teaching.outcome.fitted:
            return teaching.outcome.why
        if teaching.outcome.guarded and model and model.info.policy.thresholds.basis.count:
            return _GUARDED
        if teaching.writing.progress or self.workspace.grading.graders.draft:
            return "Saving the taught model…"
        if waiting := len(self.workspace.queue.waiting):
            return f"Grading the other slides again: {counted(waiting, 'slide')} to go."
        adaptation = model and model.info.adaptation
        return f"{adaptation.describe()} It is on probation." if adaptation else _HOW

    def _update_remove(self) -> None:
        self.remove.setEnabled(not self.view.currentIndex() and bool(self.table.selectedItems()))

    def _remove(self) -> None:
        self._teaching.remove(self._lessons[self.table.currentRow()])

    def _go(self, number: int) -> None:
        worklist, name = self.workspace.worklist, self.table.item(number, 0).text()
        item = worklist.folder.items.get(name) if worklist.folder else None
        if item and item is not worklist.current:
            worklist.show(item)
        elif not self.view.currentIndex():
            self.workspace.view.go_to(*shapely.from_wkt(self._lessons[number].wkt).bounds)
