"""Under each deciding tile, the most similar labelled tiles that the model has met."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget
from superqt import QElidingLabel

from napari_confgrade.models.examples import Example
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.widgets.basic import Text, pixmap, tooltip
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace

_ROWS = 2


class SimilarTiles(QWidget):
    def __init__(self, workspace: Workspace, columns: int, side: int) -> None:
        super().__init__()
        self._workspace, self._worker, self._side = workspace, workspace.loop.worker(self), side
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        heading = Text("Below each: similar tiles, with their slides' labels", style=SMALL)
        grid.addWidget(heading, 0, 0, 1, columns)
        self.cells = [[(QLabel(), QElidingLabel()) for _ in range(_ROWS)] for _ in range(columns)]
        for column, cells in enumerate(self.cells):
            grid.setColumnStretch(column, 1)
            for place, (picture, grade) in enumerate(cells):
                grade.setTextFormat(Qt.TextFormat.PlainText)
                grade.setStyleSheet("font-size: 7pt;")
                for line, part in enumerate((picture, grade), start=2 * place + 1):
                    part.setAlignment(Qt.AlignmentFlag.AlignCenter)
                    part.setMinimumWidth(side)
                    grid.addWidget(part, line, column)
        self.hide()

    def show_for(self, result: Result | None, tiles: Sequence[int]) -> None:
        self._worker.cancel()
        self.hide()
        model, graders = self._workspace.session.model, self._workspace.grading.graders
        if result and tiles and model and model.examples_path.is_file():
            job = graders.find_similar(model, result, tiles, self._side)
            self._worker.start(job, done=self._show, failed=self._workspace.session.say)

    def _show(self, found: list[list[tuple[Example, np.ndarray]]]) -> None:
        for column, cells in enumerate(self.cells):
            shown = found[column] if column < len(found) else []
            for picture, grade in cells:
                picture.clear()
                grade.setText("")
            for (picture, grade), (example, pixels) in zip(cells, shown, strict=False):
                picture.setPixmap(pixmap(pixels))
                picture.setToolTip(tooltip(f"From {example.slide}, labelled {example.grade}"))
                grade.setText(example.grade)
        self.setVisible(any(found))
