"""The lesions that the grade rests on, and the tissue's area by grade."""

from qtpy.QtWidgets import QTableWidgetItem, QWidget

from napari_confgrade.exports.parts import Row, describe_areas, lesion_rows
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.widgets.basic import Text, button, row, stack
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.widgets.tables import MAX_ROWS, list_table
from napari_confgrade.viewer.workspace import Workspace

NEXT_KEY = "J"
_HEADINGS = {
    "Lesion": "Touching tiles that agree on a grade, the worst first. Click to go there.",
    "Conf.": "How clearly its grade leads the runner-up. Only the slide's is calibrated.",
    "mm²": "The area of its tissue.",
    "mm": "Its longest length.",
}


class LesionPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._subject: object = None
        self.areas, self.table = Text(style=SMALL), list_table(_HEADINGS)
        self.table.cellClicked.connect(lambda number, _: self._go(number))
        self.next = button(f"{NEXT_KEY}  Next", "Go to the next lesion, worst first.", self.step)
        stack(row(self.areas, self.next, stretch=0), self.table, stretch=1, into=self)
        follow(self, workspace.session, self._update, "result", "concealed")

    def step(self) -> None:
        if count := self.table.rowCount():
            self._go((self.table.currentRow() + 1) % count)

    def _go(self, number: int) -> None:
        if (result := self._workspace.session.shown) and result.maps.tiles:
            self.table.selectRow(number)
            outline = result.maps.lesions[number].outline(result.maps.tiles)
            self._workspace.microscope.go_to(*outline.bounds)

    def _update(self) -> None:
        result = self._workspace.session.shown
        subject = result and (result.maps, result.policy.temperature, result.unfamiliar)
        if subject == self._subject:  # a moved threshold changes no lesion
            return
        self._subject, rows = subject, lesion_rows(result)[:MAX_ROWS] if result else []
        self.table.setRowCount(0)
        self.table.setRowCount(len(rows))
        for number, lesion in enumerate(rows):
            assert result
            for column, text in enumerate(_cells(number + 1, lesion, guess=result.unfamiliar)):
                self.table.setItem(number, column, QTableWidgetItem(text))
        self.next.setVisible(bool(rows))
        self.table.setVisible(bool(rows))
        self.areas.setText(_summary(result) if result else "")


def _cells(number: int, lesion: Row, *, guess: bool) -> list[str]:
    sizes = [f"{lesion[name]:.2f}" if name in lesion else "" for name in ("area_mm2", "length_mm")]
    if guess:
        return [f"{number}  guess: {lesion['grade']}", "", *sizes]
    return [f"{number}  {lesion['grade']}", f"{lesion['confidence']:.2f}", *sizes]


def _summary(result: Result) -> str:
    if not result.maps.tiles:
        return "These features have no positions, so there are no lesions."
    if result.unfamiliar:
        return "The model cannot judge this slide, so its lesions are only guesses."
    return f"{'' if result.maps.lesions else 'No lesion was found. '}{describe_areas(result)}"
