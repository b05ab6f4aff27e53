"""The Grade dock's tables of lesions and regions, and the reader's ways to correct them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QTableWidget

from napari_confgrade.exports.parts import describe_areas
from napari_confgrade.lab.signout import Part, tissue_by_grade
from napari_confgrade.results.outlines import ImportedOutlines, grade_named, read_shapes
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import (
    MAX_ROWS,
    button,
    choice,
    fill_table,
    line,
    list_table,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dialogs import ask_file
from napari_confgrade.viewer.widgets.text import SMALL, Text
from napari_confgrade.viewer.workspace import Workspace

_OUTLINES = "Outlines (*.geojson *.json *.xml *.annotations *.ndpa)"
_HEADINGS = {
    "Name": "Click to go there, and to grade it. Hold Ctrl to select several.",
    "Reader": "The readers' own grade, which stands over the model's.",
    "Model": "The model's grade for its worst part.",
    "mm²": "The area of its tissue, or of an outline that was drawn.",
    "mm": "Its longest length.",
}
_NO_GRADE = "Your grade…"
_DRAW = "Hold the mouse button, and draw round it on the slide."


class PartPanel(Panel):
    """A table of the lesions, fragments or outlines that `lists` admits, with editing controls."""

    def __init__(self, workspace: Workspace, lists: Callable[[Part], bool]) -> None:
        super().__init__(workspace)
        self._lists, self._findings = lists, workspace.findings
        self.parts: list[Part] = []
        self.editor, self.table = FindingEditor(workspace), list_table(_HEADINGS)
        self.table.setSelectionMode(QTableWidget.SelectionMode.ExtendedSelection)
        self.table.cellClicked.connect(lambda number, _: self._go(number))
        self.table.itemSelectionChanged.connect(self._update_buttons)
        self.redraw = button("Redraw", "Draw its outline again.", self._redraw)
        tip = "Make one of the selected rows. Hold Ctrl to select several."
        self.merge = button("Merge", tip, lambda: self._findings.merge(self.selected))
        tip = "A lesion that is none, a fragment that does not belong, or a shape."
        self.remove = button("Delete", tip, partial(self._each, self._findings.delete))
        tip = "Withdraw your grade, outline, merge or deletion."
        self.reset = button("Reset", tip, partial(self._each, self._findings.reset))
        self._buttons = row(self.redraw, self.merge, self.remove, self.reset)
        self.editing = stack(self.editor, self._buttons)

    @property
    def selected(self) -> list[Part]:
        rows = sorted(index.row() for index in self.table.selectionModel().selectedRows())
        return [self.parts[number] for number in rows if number < len(self.parts)]

    def _update(self) -> None:
        chosen = {part.outline for part in self.selected}
        before = {part.outline for part in self.parts if part.findings or part.shape}
        self.parts = [part for part in self.session.parts if self._lists(part)][:MAX_ROWS]
        self.table.blockSignals(True)
        self.table.clearSelection()
        fill_table(self.table, list(map(_cells, self.parts)), [p.note for p in self.parts])
        # What the reader has just drawn or merged is selected, to be graded next.
        new = {p.outline for p in self.parts if p.findings or p.shape} - before
        wanted = new if new and (chosen or self.workspace.drawing.has_drawn) else chosen
        found = (n for n, part in enumerate(self.parts) if wanted and part.outline in wanted)
        if (number := next(found, None)) is not None:
            self.table.selectRow(number)
        self.table.blockSignals(False)
        self._update_buttons()

    def _update_buttons(self) -> None:
        parts = self.selected
        gradable = bool(parts) and all(p.kind not in ("excluded", "unfamiliar") for p in parts)
        # Shapes from the annotation file beside the slide would be read again, so are not editable.
        own = not any(p.kind == "unfamiliar" or (p.shape and p.shape.in_file) for p in parts)
        self.redraw.setEnabled(gradable and own and len(parts) == 1)
        self.merge.setEnabled(gradable and own and len(parts) > 1)
        self.remove.setEnabled(own)
        self.reset.setEnabled(any(part.finding_by(self.session.reviewer) for part in parts))
        self.editor.edit(parts[0] if gradable and len(parts) == 1 else None)
        self.editing.setVisible(bool(parts))

    def _go(self, number: int) -> None:
        self.workspace.view.go_to(*self.parts[number].outline.bounds)

    def _each(self, action: Callable[[Part], None]) -> None:
        for part in self.selected:
            action(part)

    def _redraw(self) -> None:
        self.workspace.drawing.open(partial(self._findings.reshape, self.selected[0]))
        self.session.say(_DRAW)


def _cells(part: Part) -> list[str]:
    sizes = [f"{figure:.2f}" for figure in part.size] if part.size else ["", ""]
    return [part.name, part.readers_say, part.model_says, *sizes]


class LesionPanel(PartPanel):
    """The Lesions tab: the slide's lesions, worst first, and the tissue's area by grade."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, lambda part: part.kind == "lesion")
        self.areas = Text(style=SMALL)
        confirm = partial(self._answer, workspace.teaching.confirm)
        reject = partial(self._answer, workspace.findings.delete)
        self.keys: dict[str, Callable[[], None]] = {"J": self.step, "Y": confirm, "V": reject}
        self.next = button("J  Next", "Go to the next lesion, worst first.", self.step)
        heading = row(self.areas, self.next, stretch=0)
        yes = button("Y  Confirm", "The model's grade for it is right.", confirm)
        no = button("V  Reject", "It is no lesion.", reject)
        self.editing.layout().insertWidget(0, row(yes, no))
        stack(heading, self.editing, self.table, stretch=2, into=self)
        self.follow(self._update, "parts")

    def _answer(self, action: Callable[[Part], None]) -> None:
        if not self.selected:
            self.session.say("Select a lesion first: J goes to the next.")
        self._each(action)

    def step(self) -> None:
        if self.parts:
            number = (self.table.currentRow() + 1) % len(self.parts) if self.selected else 0
            self.table.clearSelection()
            self.table.selectRow(number)
            self._go(number)

    def _update(self) -> None:
        super()._update()
        session, result = self.session, self.session.shown
        self.next.setVisible(bool(self.parts))
        self.table.setVisible(bool(self.parts))
        if not (result and session.parts):
            said = "These features have no positions, so there are no lesions."
            self.areas.setText(said if result else "")
            return
        said = "" if self.parts else "No lesion was found. "
        if not result.scale.ordered:
            said = "These classes have no order, so lesions are not looked for."
        areas = tissue_by_grade(result, session.signout, session.parts)
        self.areas.setText(said + describe_areas(areas))


class RegionPanel(PartPanel):
    """The Regions tab: the tissue fragments, and the outlines that were drawn or imported."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, lambda part: part.kind != "lesion")
        self.draw = button("Draw", "Draw round a region to grade it.", partial(self._draw, False))
        tip = "Draw round a fold or ink to grade without it."
        self.leave_out = button("Leave out", tip, partial(self._draw, True))
        tip = "Grade the outlines from QuPath, ASAP, ImageScope, HALO or NDP.view."
        ask = partial(ask_file, self, "Import annotations", self.load, _OUTLINES)
        self.switch = button("", "Whether the model grades the tissue in this shape.", self._switch)
        buttons = row(self.draw, self.leave_out, button("Import…", tip, ask), self.switch)
        stack(buttons, self.editing, self.table, stretch=2, into=self)
        self.follow(self._update, "parts")

    def load(self, path: Path) -> None:
        """Add the outlines in another program's annotation file to the open slide's shapes."""
        session, slide = self.session, self.session.slide

        def done(imported: ImportedOutlines) -> None:
            if session.slide is slide:
                known = session.settings.shapes
                new = [shape for shape in imported.shapes if shape not in known]
                self.workspace.grading.set_shapes([*known, *new])
                # An outline whose class names a grade is recorded as this reader's graded finding.
                grades = session.scale.grades if session.scale else ()
                classes = (grade_named(name, grades) for name in imported.classes)
                pairs = zip(imported.shapes, classes, strict=True)
                graded = [(s, grades[g]) for s, g in pairs if g is not None and s in new]
                self._findings.grade_shapes(graded)
                session.say(" ".join([session.message, *imported.notes]).strip())

        self.worker.start(partial(read_shapes, path, slide), done=done, failed=session.say)

    def _update_buttons(self) -> None:
        super()._update_buttons()
        parts = self.selected
        shape = parts[0].shape if len(parts) == 1 else None
        self.switch.setVisible(bool(shape and not shape.in_file))
        self.switch.setText("Put back" if shape and shape.exclude else "Ignore this")

    def _draw(self, exclude: bool) -> None:
        self.workspace.drawing.open(partial(self.workspace.grading.add_shape, exclude=exclude))
        self.session.say(_DRAW)

    def _switch(self) -> None:
        if shape := self.selected[0].shape:
            switched = shape.model_copy(update={"exclude": not shape.exclude})
            shapes = self.session.settings.shapes
            self.workspace.grading.set_shapes(switched if s == shape else s for s in shapes)


class FindingEditor(Panel):
    """Fields for the reviewer's own grade, name and note. Each change is saved as it is made."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._part: Part | None = None
        self._saved = "", "", ""
        self.name, self.note = line("Name", "Its name."), line("Note, saved with Enter")
        self.grade = choice("Your own grade for it.")
        for field in self.name, self.note:
            field.editingFinished.connect(self._save)
        self.grade.activated.connect(self._save)
        stack(row(self.grade, self.name), self.note, into=self)
        self.hide()

    def edit(self, part: Part | None) -> None:
        """Fill the fields from a part, or hide with None. Unsaved typing survives a refresh."""
        before, self._part, scale = self._part, part, self.session.scale
        if part and scale:
            own = part.finding_by(self.session.reviewer)
            saved = part.name, "", ""
            if own:
                saved = own.name, "" if own.deleted else own.grade, own.note
            if not before or before.outline != part.outline or saved != self._saved:
                self._saved = name, grade, note = saved
                self.name.setText(name)
                self.note.setText(note)
                self.grade.clear()
                self.grade.addItems([_NO_GRADE, *scale.grades])
                self.grade.setCurrentText(grade)
        self.setVisible(part is not None)

    def _save(self, *_: object) -> None:
        grade = self.grade.currentText() if self.grade.currentIndex() > 0 else ""
        said = self.name.text(), grade, self.note.text()
        if self._part and said != self._saved:
            self.workspace.findings.describe(self._part, *said)
