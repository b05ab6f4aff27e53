"""The tiles that speak most for the grade, and for the runner-up."""

from functools import partial

import numpy as np
from qtpy.QtCore import QSize
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QGridLayout, QToolButton, QWidget

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.results.maps import describe_tile, supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles
from napari_confgrade.viewer.docks.grade.similar import SimilarTiles
from napari_confgrade.viewer.widgets.basic import Text, pixmap, tooltip
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.workspace import Workspace

COLUMNS, SIDE_PX = 5, 56


class EvidencePanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._worker = workspace, workspace.loop.worker(self)
        self.tiles: list[list[int]] = [[], []]
        self.headings = [Text(), Text()]
        self.buttons = [[QToolButton() for _ in range(COLUMNS)] for _ in self.headings]
        grid = QGridLayout(self)
        grid.setContentsMargins(2, 2, 2, 2)
        grid.setSpacing(2)
        for line, (heading, buttons) in enumerate(zip(self.headings, self.buttons, strict=True)):
            grid.addWidget(heading, 3 * line + 1, 0, 1, COLUMNS)
            for place, tile in enumerate(buttons):
                tile.setIconSize(QSize(SIDE_PX, SIDE_PX))
                tile.setStyleSheet(
                    f"QToolButton {{ padding: 0; margin: 0; min-width: {SIDE_PX}px; "
                    f"max-width: {SIDE_PX}px; min-height: {SIDE_PX}px; max-height: {SIDE_PX}px; }}"
                )
                tile.clicked.connect(partial(self._go, line, place))
                grid.addWidget(tile, 3 * line + 2, place)
        for place in range(COLUMNS):
            grid.setColumnStretch(place, 1)
        self.similar = SimilarTiles(workspace, COLUMNS, SIDE_PX)
        grid.addWidget(self.similar, 3, 0, 1, COLUMNS)
        grid.setRowStretch(6, 1)
        self._subject: object = None
        follow(self, workspace.session, self._update, "result", "concealed")

    def _update(self) -> None:
        result, slide = self._workspace.session.shown, self._workspace.session.slide
        subject = result and result.maps
        if subject is self._subject:
            return
        self._subject = subject
        self._worker.cancel()
        self.tiles = [[], []]
        if result and slide and result.maps.tiles:
            self._choose(result)
            chosen = [tile for line in self.tiles for tile in line]
            tiles = result.maps.tiles[chosen]
            job = partial(_read, slide, tiles)
            self._worker.start(job, done=self._show_pixels, failed=self._workspace.session.say)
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
            self.tiles[line] = tiles = supporting_tiles(result, grade, COLUMNS).tolist()
            best = probabilities(maps.risks[tiles], temperature)[:, grade].max()
            name = result.scale.grades[grade]
            self.headings[line].setText(
                f"Most like {name}, by its guess"
                if result.unfamiliar
                else f"Most like {name} (up to {best:.0%})"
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
        self._workspace.microscope.go_to_tile(self.tiles[line][place])


def _read(slide: Slide, tiles: Tiles) -> np.ndarray:
    tiling = Tiling(size_px=2 * SIDE_PX)
    (batch,) = read_tiles(slide, tiles, tiling, batch_size=len(tiles))
    return batch.pixels
