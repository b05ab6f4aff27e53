"""The tiles that speak most for the grade, and for the runner-up."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QLabel, QToolButton

from napari_confgrade.models.examples import Example
from napari_confgrade.results.maps import describe_tile, supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import grid, pixmap
from napari_confgrade.viewer.widgets.text import SMALL, ElidedText, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace

_ACROSS, SIDE_PX = 5, 56
_ROWS = 2


class EvidencePanel(Panel):
    """Pictures of the tiles that most support the grade, and the runner-up. A click goes there."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.tiles: list[list[int]] = [[], []]
        self.headings = [Text(), Text()]
        self.buttons = [[QToolButton() for _ in range(_ACROSS)] for _ in self.headings]
        layout = grid(self)
        for line, (heading, buttons) in enumerate(zip(self.headings, self.buttons, strict=True)):
            layout.addWidget(heading, 3 * line + 1, 0, 1, _ACROSS)
            for place, tile in enumerate(buttons):
                tile.setIconSize(QSize(SIDE_PX, SIDE_PX))
                tile.setStyleSheet(
                    f"QToolButton {{ padding: 0; margin: 0; min-width: {SIDE_PX}px; "
                    f"max-width: {SIDE_PX}px; min-height: {SIDE_PX}px; max-height: {SIDE_PX}px; }}"
                )
                tile.clicked.connect(partial(self._go, line, place))
                layout.addWidget(tile, 3 * line + 2, place)
        for place in range(_ACROSS):
            layout.setColumnStretch(place, 1)
        self.similar = SimilarTiles(workspace)
        layout.addWidget(self.similar, 3, 0, 1, _ACROSS)
        layout.setRowStretch(6, 1)
        self._subject: object = None
        self.follow(self._update, "result", "concealed")

    def _update(self) -> None:
        result, slide = self.session.shown, self.session.slide
        subject = result and result.maps
        if subject is self._subject:
            return
        self._subject = subject
        self.worker.cancel()
        self.tiles = [[], []]
        if result and slide and result.maps.tiles:
            self._choose(result)
            chosen = [tile for line in self.tiles for tile in line]
            tiles = result.maps.tiles[chosen]
            job = partial(_read, slide, tiles)
            self.worker.start(job, done=self._show_pixels, failed=self.session.say)
        else:
            self.headings[0].setText("These features have no positions, so there are no tiles.")
            self.headings[1].setText("")
        self.similar.show_for(result, self.tiles[0])
        for tiles_of_line, buttons in zip(self.tiles, self.buttons, strict=True):
            for place, tile in enumerate(buttons):
                tile.setIcon(QIcon())
                tile.setVisible(place < len(tiles_of_line))

    def _choose(self, result: Result) -> None:
        maps, temperature = result.maps, result.policy.temperature
        for line, grade in enumerate([result.assessment.grade, result.assessment.runner_up]):
            self.tiles[line] = tiles = supporting_tiles(result, grade, _ACROSS).tolist()
            name = result.scale.grades[grade]
            self.headings[line].setText(
                f"Most like {name}, by its guess" if result.unfamiliar else f"Most like {name}"
            )
            for tile, shown in zip(tiles, self.buttons[line], strict=False):
                shown.setToolTip(tooltip(describe_tile(maps, tile, result.scale, temperature)))

    def _show_pixels(self, pixels: np.ndarray) -> None:
        shown = []
        for tiles, buttons in zip(self.tiles, self.buttons, strict=True):
            shown += buttons[: len(tiles)]
        for tile, picture in zip(shown, pixels, strict=True):
            tile.setIcon(QIcon(pixmap(picture)))

    def _go(self, line: int, place: int, *_: object) -> None:
        maps = self.session.shown.maps if self.session.shown else None
        if maps and maps.tiles:
            (x, y), size = maps.tiles.xy[self.tiles[line][place]], maps.tiles.size
            self.workspace.view.go_to(x - size / 4, y - size / 4, x + 1.25 * size, y + 1.25 * size)


def _read(slide: Slide, tiles: Tiles) -> np.ndarray:
    tiling = Tiling(size_px=2 * SIDE_PX)
    (batch,) = read_tiles(slide, tiles, tiling, batch_size=len(tiles))
    return batch.pixels


class SimilarTiles(Panel):
    """Under each of those tiles, the most similar tiles from the model's labelled slides."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        layout = grid(self)
        heading = Text("Below each: similar tiles, with their slides' labels", style=SMALL)
        layout.addWidget(heading, 0, 0, 1, _ACROSS)
        self.cells = [[(QLabel(), ElidedText()) for _ in range(_ROWS)] for _ in range(_ACROSS)]
        for column, cells in enumerate(self.cells):
            layout.setColumnStretch(column, 1)
            for place, (picture, grade) in enumerate(cells):
                grade.setStyleSheet("font-size: 7pt;")
                for line, part in enumerate((picture, grade), start=2 * place + 1):
                    part.setAlignment(Qt.AlignmentFlag.AlignCenter)
                    part.setMinimumWidth(SIDE_PX)
                    layout.addWidget(part, line, column)
        self.hide()

    def show_for(self, result: Result | None, tiles: Sequence[int]) -> None:
        self.worker.cancel()
        self.hide()
        model, graders = self.session.model, self.workspace.grading.graders
        if result and tiles and model and model.examples_path.is_file():
            job = graders.find_similar(model, result, tiles, SIDE_PX)
            self.worker.start(job, done=self._show, failed=self.session.say)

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
