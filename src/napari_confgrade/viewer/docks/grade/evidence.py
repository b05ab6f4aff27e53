"""The Evidence tab: the tiles that most support the grade, and the runner-up grade."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QToolButton, QWidget

from napari_confgrade.models.examples import Example
from napari_confgrade.results.maps import describe_tile, supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import clear, grid, pixmap, stack
from napari_confgrade.viewer.widgets.text import SMALL, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace

_ACROSS, SIDE_PX = 5, 56
_SIMILAR_ROWS = 2
_TILE_STYLE = f"""QToolButton {{
    padding: 0; margin: 0; font-size: 7pt;
    min-width: {SIDE_PX}px; max-width: {SIDE_PX}px; min-height: {SIDE_PX}px; max-height: 80px;
}}"""


class Gallery(QWidget):
    """A heading over a grid of tiles' pictures."""

    def __init__(self, style: str = "") -> None:
        super().__init__()
        self.heading, cells = Text(style=style), QWidget()
        self.buttons: list[QToolButton] = []
        self._grid = grid(cells)
        for column in range(_ACROSS):
            self._grid.setColumnStretch(column, 1)
        stack(self.heading, cells, into=self).setStyleSheet(_TILE_STYLE)

    def restart(self, heading: str = "") -> None:
        self.heading.setText(heading)
        self.buttons = []
        clear(self._grid)

    def add(self, pixels: np.ndarray, tip: str, line: int, column: int) -> QToolButton:
        made = QToolButton()
        made.setIcon(QIcon(pixmap(pixels)))
        made.setIconSize(QSize(SIDE_PX, SIDE_PX))
        made.setToolTip(tooltip(tip))
        self._grid.addWidget(made, line, column)
        self.buttons.append(made)
        return made


class EvidencePanel(Panel):
    """Shows the tiles that most support the grade and the runner-up. A click zooms to the tile.

    Under the grade's tiles are the most similar ones from the training slides, if any are stored.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.tiles: list[list[int]] = []
        self.galleries, self.similar = [Gallery(), Gallery()], Gallery(SMALL)
        stack(self.galleries[0], self.similar, self.galleries[1], into=self).layout().addStretch()
        self._finding = workspace.loop.worker(self)
        self._subject: object = None
        self.follow(self._update, "result", "concealed")

    def _update(self) -> None:
        result, slide, model = self.session.shown, self.session.slide, self.session.model
        subject = result and result.maps
        if subject is self._subject:
            return
        self._subject = subject
        self.worker.cancel()
        self._finding.cancel()
        for gallery in *self.galleries, self.similar:
            gallery.restart()
        if not (result and slide and result.maps.tiles):
            self.galleries[0].restart("These features have no positions, so there are no tiles.")
            return
        grades = result.assessment.grade, result.assessment.runner_up
        self.tiles = [supporting_tiles(result, grade, _ACROSS).tolist() for grade in grades]
        read = partial(_read, slide, [result.maps.tiles[chosen] for chosen in self.tiles])
        self.worker.start(read, done=partial(self._show, result), failed=self.session.say)
        if model and model.examples_path.is_file():
            graders = self.workspace.grading.graders
            find = graders.find_similar(model, result, self.tiles[0], SIDE_PX)
            self._finding.start(find, done=self._show_similar, failed=self.session.say)

    def _show(self, result: Result, pictures: list[np.ndarray]) -> None:
        for line, grade in enumerate([result.grade, result.runner_up]):
            gallery = self.galleries[line]
            gallery.restart(f"Most like {grade}{', by its guess' if result.unfamiliar else ''}")
            for column, tile in enumerate(self.tiles[line]):
                tip = describe_tile(result.maps, tile, result.scale, result.policy.temperature)
                made = gallery.add(pictures[line][column], tip, 0, column)
                made.clicked.connect(partial(self._go, result, tile))

    def _show_similar(self, found: list[list[tuple[Example, np.ndarray]]]) -> None:
        heading = "Below each: similar tiles, with their slides' labels"
        self.similar.restart(heading if any(found) else "")
        for column, examples in enumerate(found):
            for line, (example, pixels) in enumerate(examples[:_SIMILAR_ROWS]):
                tip = f"From {example.slide}, labelled {example.grade}"
                made = self.similar.add(pixels, tip, line, column)
                made.setText(example.grade.replace("&", "&&"))
                made.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)

    def _go(self, result: Result, tile: int, *_: object) -> None:
        tiles = result.maps.tiles
        assert tiles is not None
        (x, y), size = tiles.xy[tile], tiles.size
        self.workspace.view.go_to(x - size / 4, y - size / 4, x + 1.25 * size, y + 1.25 * size)


def _read(slide: Slide, groups: Sequence[Tiles]) -> list[np.ndarray]:
    tiling = Tiling(size_px=2 * SIDE_PX)
    return [
        b.pixels for each in groups for b in read_tiles(slide, each, tiling, batch_size=_ACROSS)
    ]
