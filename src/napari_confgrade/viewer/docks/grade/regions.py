"""The Grade dock's tables of lesions and of regions, and the ways to draw or import one."""

from functools import partial
from pathlib import Path

import shapely

from napari_confgrade.exports.parts import describe_areas, lesion_rows
from napari_confgrade.lab.findings import describe_size, measure
from napari_confgrade.results.outlines import Imported, read_shapes
from napari_confgrade.results.regions import Region, Shape
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.layers.canvas import region_verdict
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
from napari_confgrade.wording import counted

NEXT_KEY = "J"
_LESION_HEADINGS = {
    "Lesion": "Touching tiles that agree on a grade, the worst first. Click to go there.",
    "Conf.": "How clearly its grade leads the runner-up. Only the slide's is calibrated.",
    "mm²": "The area of its tissue.",
    "mm": "Its longest length.",
}
_OUTLINES = "Outlines (*.geojson *.json *.xml *.annotations *.ndpa)"
_HEADINGS = {
    "Region": "A fragment, an unfamiliar area, or a shape that you drew. Click to go there.",
    "Model": "The grade of the region's worst part.",
    "Yours": "The reader's own grade. Select a region that you drew to give one.",
    "mm²": "The area of a drawn shape, or of a fragment's tiles.",
}
_NO_GRADE = "No grade"


class LesionPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._subject: object = None
        self.areas, self.table = Text(style=SMALL), list_table(_LESION_HEADINGS)
        self.table.cellClicked.connect(lambda number, _: self._go(number))
        self.next = button(f"{NEXT_KEY}  Next", "Go to the next lesion, worst first.", self.step)
        stack(row(self.areas, self.next, stretch=0), self.table, stretch=1, into=self)
        self.follow(self._update, "result", "concealed")

    def step(self) -> None:
        if count := self.table.rowCount():
            self._go((self.table.currentRow() + 1) % count)

    def _go(self, number: int) -> None:
        result = self.session.shown
        if result and result.maps.tiles:
            self.table.selectRow(number)
            outline = result.maps.lesions[number].outline(result.maps.tiles)
            self.workspace.view.go_to(*outline.bounds)

    def _update(self) -> None:
        result = self.session.shown
        subject = result and (result.maps, result.policy.temperature, result.unfamiliar)
        if subject == self._subject:  # a moved threshold changes no lesion
            return
        self._subject, rows = subject, _lesion_cells(result) if result else []
        self.table.setRowCount(0)
        fill_table(self.table, rows)
        self.next.setVisible(bool(rows))
        self.table.setVisible(bool(rows))
        self.areas.setText(_summary(result) if result else "")


def _lesion_cells(result: Result) -> list[list[str]]:
    rows = []
    for rank, lesion in enumerate(lesion_rows(result)[:MAX_ROWS], 1):
        sizes = [f"{lesion[key]:.2f}" if key in lesion else "" for key in ("area_mm2", "length_mm")]
        if result.unfamiliar:
            rows.append([f"{rank}  guess: {lesion['grade']}", "", *sizes])
        else:
            rows.append([f"{rank}  {lesion['grade']}", f"{lesion['confidence']:.2f}", *sizes])
    return rows


def _summary(result: Result) -> str:
    if not result.maps.tiles:
        return "These features have no positions, so there are no lesions."
    if result.unfamiliar:
        return "The model cannot judge this slide, so its lesions are only guesses."
    return f"{'' if result.maps.lesions else 'No lesion was found. '}{describe_areas(result)}"


class RegionPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._regions: list[Region] = []
        self._drawing, self._drawn = False, set[str]()
        self.editor = FindingEditor(workspace)
        self.table = table = list_table(_HEADINGS)
        table.cellClicked.connect(self._go)
        table.itemSelectionChanged.connect(self._update_buttons)
        self.draw = button("Draw", "Draw round a region to grade it.", partial(self._draw, False))
        tip = "Draw round a fold or ink to grade without it."
        self.leave_out = button("Leave out", tip, partial(self._draw, True))
        tip = "Grade the outlines from QuPath, ASAP, ImageScope, HALO or NDP.view."
        ask = partial(ask_file, self, "Import annotations", self.load, _OUTLINES)
        load = button("Import…", tip, ask)
        tip = "Leave the selected shape out, or put it back."
        self.switch = button("In/out", tip, self._switch)
        self.remove = button("Delete", "Delete the selected shape.", self._remove)
        buttons = row(self.draw, self.leave_out, load, self.switch, self.remove)
        caveat = Text("Calibration holds for whole slides only.", style="font-size: 8pt;")
        stack(buttons, self.editor, table, caveat, stretch=2, into=self)
        self.listen(self._update, workspace.findings.changed)
        self.follow(self._update, "result", "concealed")

    def load(self, path: Path) -> None:
        """Add the outlines in another program's annotation file to the open slide's shapes."""
        session, slide = self.session, self.session.slide

        def done(imported: Imported) -> None:
            if session.slide is slide:
                known = session.settings.shapes
                new = [shape for shape in imported.shapes if shape not in known]
                self.workspace.grading.set_shapes([*known, *new])
                session.say(" ".join([session.message, *imported.notes]).strip())

        self.worker.start(partial(read_shapes, path, slide), done=done, failed=session.say)

    def _update(self) -> None:
        result = self.session.shown
        regions = result.regions if result else []
        self._regions = [region for region in regions if region.kind != "lesion"][:MAX_ROWS]
        rows = [self._cells(region, result) for region in self._regions if result]
        fill_table(self.table, [cells for cells, _ in rows], [tip for _, tip in rows])
        drawn = [r.shape.wkt if r.kind == "drawn" and r.shape else "" for r in self._regions]
        new = set(drawn) - self._drawn - {""}
        if self._drawing and new:
            self._drawing = False
            self.table.selectRow(drawn.index(new.pop()))
        self._drawn = set(drawn)
        self._update_buttons()

    def _cells(self, region: Region, result: Result) -> tuple[list[str], str]:
        """A region's row in the table, and its tooltip."""
        mpp, slide, tiles = self.session.mpp, self.session.slide, result.maps.tiles
        area = ""
        if mpp and slide and tiles:
            bounds = shapely.box(0, 0, slide.width, slide.height)
            area = f"{region.outline(tiles).intersection(bounds).area * (mpp / 1000) ** 2:.3g}"
        grade, confidence = region_verdict(region, result)
        found = self.workspace.findings.of(region.shape)
        tip = counted(len(region.tiles), "tile")
        tip += "" if confidence is None else f", confidence {confidence:.2f}"
        return [region.name, grade, found.grade if found else "", area], tip

    def _selected(self) -> Shape | None:
        """The selected row's shape as the settings now have it: a regrade may be under way."""
        rows = [index.row() for index in self.table.selectionModel().selectedRows()]
        shape = rows and rows[0] < len(self._regions) and self._regions[rows[0]].shape
        if not shape or shape.in_file:  # the file beside the slide would bring it back
            return None
        return next((each for each in self.session.settings.shapes if each.wkt == shape.wkt), None)

    def _update_buttons(self) -> None:
        shape = self._selected()
        for control in self.switch, self.remove:
            control.setEnabled(shape is not None)
        self.editor.edit(shape if shape and not shape.exclude else None)

    def _go(self, number: int, _: int) -> None:
        result = self.session.shown
        if result and result.maps.tiles:
            self.workspace.view.go_to(*self._regions[number].outline(result.maps.tiles).bounds)

    def _draw(self, exclude: bool) -> None:
        self._drawing = not exclude
        self.workspace.drawing.open(exclude=exclude)
        self.session.say("Hold the mouse button, and draw round the region on the slide.")

    def _switch(self) -> None:
        if shape := self._selected():
            switched = shape.model_copy(update={"exclude": not shape.exclude})
            shapes = self.session.settings.shapes
            self.workspace.grading.set_shapes(switched if s is shape else s for s in shapes)

    def _remove(self) -> None:
        if shape := self._selected():
            self.table.clearSelection()
            self.workspace.findings.remove(shape)


class FindingEditor(Panel):
    """The selected region's size, and fields for the reviewer's own name, grade and note."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._shape: Shape | None = None
        self._saved = "", "", ""
        self.name, self.note = line("Name", "The region's name."), line("Note")
        self.grade, self.size = choice("Your own grade for this region."), Text()
        self.save = button("Save", "Keep it with your decisions.", self._save)
        for field in self.name, self.note:
            field.editingFinished.connect(self._save_changes)
        self.grade.activated.connect(self._save_changes)
        lines = row(self.name, self.grade), row(self.note, self.save, stretch=0)
        stack(self.size, *lines, into=self)
        self.hide()

    def edit(self, shape: Shape | None) -> None:
        """Show a shape, or hide. Unsaved typing stays while the same outline is selected."""
        session = self.session
        same = shape and self._shape and shape.wkt == self._shape.wkt
        self._shape = shape
        self.setVisible(shape is not None)
        if same or not (shape and session.scale):
            return
        found = self.workspace.findings.of(shape)
        self.name.setText(found.name if found else shape.name)
        self.note.setText(found.note if found else "")
        self.grade.clear()
        self.grade.addItems([_NO_GRADE, *session.scale.grades])
        self.grade.setCurrentText(found.grade if found else _NO_GRADE)
        self._saved = self._said()
        self._show_size("")

    def _said(self) -> tuple[str, str, str]:
        grade = self.grade.currentText() if self.grade.currentIndex() > 0 else ""
        return self.name.text(), grade, self.note.text()

    def _save_changes(self, *_: object) -> None:
        if self._said() != self._saved:
            self._save()

    def _save(self) -> None:
        if self._shape and self.workspace.findings.describe(self._shape, *self._said()):
            self._saved = self._said()
            self._show_size(". Saved.")

    def _show_size(self, ending: str) -> None:
        shape, mpp = self._shape, self.session.mpp
        size = measure(shape.wkt, mpp) if shape and mpp else None
        self.size.setText(describe_size(size) + ending)
