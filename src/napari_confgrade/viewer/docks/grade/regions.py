"""The table of regions, and the ways to add one."""

from functools import partial
from pathlib import Path

import shapely
from qtpy.QtWidgets import QTableWidgetItem, QWidget

from napari_confgrade.results.outlines import Imported, read_shapes
from napari_confgrade.results.regions import Region
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.docks.grade.finding import FindingEditor
from napari_confgrade.viewer.layers.labels import region_verdict
from napari_confgrade.viewer.widgets.basic import (
    Text,
    ask_file,
    button,
    in_captions,
    row,
    stack,
    tooltip,
)
from napari_confgrade.viewer.widgets.dock import follow, listen
from napari_confgrade.viewer.widgets.tables import MAX_ROWS, list_table
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import counted

_HEADINGS = {
    "Region": "A fragment, an unfamiliar area, or a shape that you drew. Click to go there.",
    "Model": "The grade of the region's worst part.",
    "Yours": "The reader's own grade. Select a region that you drew to give one.",
    "mm²": "The area of a drawn shape, or of a fragment's tiles.",
}


class RegionPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._worker = workspace, workspace.loop.worker(self)
        self._regions: list[Region] = []
        self._drawing, self._drawn = False, set[str]()
        self.editor = FindingEditor(workspace)
        self.table = table = list_table(_HEADINGS)
        table.cellClicked.connect(self._go)
        table.itemSelectionChanged.connect(self._update_buttons)
        self.draw = button("Draw", "Draw round a region to grade it.", partial(self._draw, False))
        self.leave_out = button(
            "Leave out", "Draw round a fold or ink to grade without it.", partial(self._draw, True)
        )
        load = button(
            "Import…",
            "Grade the outlines from QuPath, ASAP, ImageScope, HALO or NDP.view.",
            lambda: ask_file(
                self,
                "Import annotations",
                self.load,
                "Outlines (*.geojson *.json *.xml *.annotations *.ndpa)",
            ),
        )
        self.switch = button(
            "In/out", "Leave the selected shape out, or put it back.", self._switch
        )
        self.remove = button("Delete", "Delete the selected shape.", self._remove)
        buttons = row(self.draw, self.leave_out, load, self.switch, self.remove)
        caveat = Text("Calibration holds for whole slides only.", style="font-size: 8pt;")
        stack(buttons, self.editor, table, caveat, stretch=2, into=self)
        listen(self, self._update, workspace.findings.changed)
        follow(self, workspace.session, self._update, "result", "concealed")

    def load(self, path: Path) -> None:
        session, slide = self._workspace.session, self._workspace.session.slide

        def done(imported: Imported) -> None:
            if session.slide is slide:
                known = session.settings.shapes
                self._workspace.grading.set_shapes(
                    [*known, *(s for s in imported.shapes if s not in known)]
                )
                session.say(" ".join([in_captions(session.message), *imported.notes]).strip())

        job = partial(read_shapes, path, slide)
        self._worker.start(job, done=done, failed=session.say)

    def _update(self) -> None:
        result = self._workspace.session.shown
        regions = result.regions if result else []
        self._regions = [region for region in regions if region.kind != "lesion"][:MAX_ROWS]
        self.table.setRowCount(len(self._regions))
        for number, region in enumerate(self._regions):
            assert result
            grade, confidence = region_verdict(region, result)
            found, area = self._workspace.findings.of(region.shape), self._area(region, result)
            tip = counted(len(region.tiles), "tile")
            tip += "" if confidence is None else f", confidence {confidence:.2f}"
            for column, text in enumerate([region.name, grade, found.grade if found else "", area]):
                self.table.setItem(number, column, cell := QTableWidgetItem(text))
                cell.setToolTip(tooltip(tip))
        drawn = [
            region.shape.wkt if region.kind == "drawn" and region.shape else ""
            for region in self._regions
        ]
        if self._drawing and (new := set(drawn) - self._drawn - {""}):
            self._drawing = False
            self.table.selectRow(drawn.index(new.pop()))
        self._drawn = set(drawn)
        self._update_buttons()

    def _area(self, region: Region, result: Result) -> str:
        mpp, tiles = self._workspace.session.mpp, result.maps.tiles
        if not (mpp and tiles and (slide := self._workspace.session.slide)):
            return ""
        inside = region.outline(tiles).intersection(shapely.box(0, 0, slide.width, slide.height))
        return f"{inside.area * (mpp / 1000) ** 2:.3g}"

    def _selected(self) -> int | None:
        """The selected shape's place in the settings, which lead the table during a regrade."""
        rows = [index.row() for index in self.table.selectionModel().selectedRows()]
        shape = rows and rows[0] < len(self._regions) and self._regions[rows[0]].shape
        if not shape or shape.in_file:  # the file beside the slide would bring it back
            return None
        shapes = self._workspace.session.settings.shapes
        return next((n for n, each in enumerate(shapes) if each.wkt == shape.wkt), None)

    def _update_buttons(self) -> None:
        chosen = self._selected()
        for control in self.switch, self.remove:
            control.setEnabled(chosen is not None)
        shape = None if chosen is None else self._workspace.session.settings.shapes[chosen]
        self.editor.edit(shape if shape and not shape.exclude else None)

    def _go(self, number: int, _: int) -> None:
        if (result := self._workspace.session.shown) and result.maps.tiles:
            self._workspace.microscope.go_to(
                *self._regions[number].outline(result.maps.tiles).bounds
            )

    def _draw(self, exclude: bool) -> None:
        self._drawing = not exclude
        self._workspace.drawing.open(exclude=exclude)
        self._workspace.session.say(
            "Hold the mouse button, and draw round the region on the slide."
        )

    def _switch(self) -> None:
        if (chosen := self._selected()) is not None:
            shapes = list(self._workspace.session.settings.shapes)
            shapes[chosen] = shapes[chosen].model_copy(
                update={"exclude": not shapes[chosen].exclude}
            )
            self._workspace.grading.set_shapes(shapes)

    def _remove(self) -> None:
        if (chosen := self._selected()) is not None:
            shapes = self._workspace.session.settings.shapes
            self.table.clearSelection()
            self._workspace.findings.remove(shapes[chosen])
