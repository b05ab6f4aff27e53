"""The regions' names and grades, written on the slide."""

from typing import NamedTuple

import numpy as np
import shapely
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent

from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.exports.parts import why_ungraded
from napari_confgrade.results.regions import Region
from napari_confgrade.results.result import Result
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.viewer.layers.canvas import Pane, View, draw_plate, plate_for

MAX_LABELS = 40
_LONGEST_PX = 260


class Label(NamedTuple):
    text: str
    foot: np.ndarray  # in level-0 pixels


class RegionLabels(Pane):
    """Each stands above its region, off the tissue. Where two would overlap, the first stays."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.labels: list[Label] = []

    def show_result(self, result: Result | None) -> None:
        self.labels = []
        if result and (tiles := result.maps.tiles):
            for region in result.regions[:MAX_LABELS]:
                if text := _text(region, result):
                    self.labels.append(Label(text, _top(region, tiles)))
        self.redraw()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        taken: list[QRectF] = []
        for whole, xy in self.labels if self._view.flat else []:
            text = self.fontMetrics().elidedText(whole, Qt.TextElideMode.ElideMiddle, _LONGEST_PX)
            foot = self._view.on_canvas(xy)
            plate = plate_for(painter, text, foot)
            if QRectF(self.rect()).contains(foot) and not any(map(plate.intersects, taken)):
                taken.append(plate)
                draw_plate(painter, plate, text, QColor("silver"))


def region_verdict(region: Region, result: Result) -> tuple[str, float | None]:
    """A region's grade and confidence, or why it has none."""
    if region.risks is None:
        return why_ungraded(region.kind), None
    grade = result.scale.grades[region.risks.argmin()]
    if result.is_guess(region):
        return f"guess: {grade}", None
    confidence = grade_sensitive(probabilities(region.risks, result.policy.temperature))
    return grade, float(confidence)


def _text(region: Region, result: Result) -> str:
    if region.kind == "unfamiliar":
        return region.name
    if result.is_guess(region):
        return "" if region.kind == "fragment" else region.name
    if region.kind == "fragment" and region.grade and result.maps.lesions:
        return region.name  # or all of it would seem to have its lesion's grade
    return f"{region.name}: {region_verdict(region, result)[0]}"


def _top(region: Region, tiles: Tiles) -> np.ndarray:
    """The highest point of a region; of several, the most central."""
    if region.shape or region.kind == "lesion":
        points = shapely.get_coordinates(region.outline(tiles))
    else:
        points = tiles.xy[region.tiles] + (tiles.size / 2, 0)
    return points[np.lexsort([abs(points[:, 0] - points[:, 0].mean()), points[:, 1]])[0]]
