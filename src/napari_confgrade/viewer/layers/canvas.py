"""The canvas's coordinates, and the labels that Qt paints over it at a fixed size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QOpenGLWidget, QWidget

from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.exports.parts import why_ungraded
from napari_confgrade.results.regions import Region
from napari_confgrade.results.result import Result
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.threads import QtLoop

PLATE = QColor(20, 22, 26, 225)
MAX_LABELS = 40
_LONGEST_PX = 260


class View(QObject):
    """Converts between a slide's level-0 pixels and positions on napari's canvas."""

    moved = Signal()

    def __init__(self, viewer: Any, session: Session, loop: QtLoop) -> None:
        super().__init__()
        self.viewer, self.session, self.loop = viewer, session, loop
        self.camera = viewer.scene.camera
        self.canvas = viewer.window.main_menu.window().centralWidget().findChild(QOpenGLWidget)
        self.canvas.installEventFilter(self)
        camera, dims = self.camera.events, viewer.dims.events
        loop.listen(self._move, camera.center, camera.zoom, camera.orientation)
        loop.listen(self._move, dims.order, dims.ndisplay)
        loop.on_close(lambda: self.canvas.removeEventFilter(self))

    @property
    def mpp(self) -> float:
        """napari's world units to a level-0 pixel: µm, or 1 if the pixel size is unknown."""
        return self.session.mpp or 1.0

    @property
    def flat(self) -> bool:
        """Whether a slide is shown in plain 2D, so that positions can be converted."""
        dims = self.viewer.dims
        upright = tuple(dims.displayed) == (dims.ndim - 2, dims.ndim - 1)
        return self.session.slide is not None and upright and not self.viewer.canvas.grid.enabled

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom of what is on screen."""
        corners = self.on_slide(QPointF()), self.on_slide(QRectF(self.canvas.rect()).bottomRight())
        (left, top), (right, bottom) = np.sort(corners, axis=0)
        return left, top, right, bottom

    def on_canvas(self, xy: Any) -> QPointF:
        return QPointF(*(xy - self._middle) * self._zoom) + QRectF(self.canvas.rect()).center()

    def on_slide(self, place: QPointF) -> np.ndarray:
        offset = place - QRectF(self.canvas.rect()).center()
        return self._middle + (offset.x(), offset.y()) / self._zoom

    def centre_on(self, x: float, y: float) -> None:
        self.camera.center = (y - 0.5) * self.mpp, (x - 0.5) * self.mpp

    def go_to(self, left: float, top: float, right: float, bottom: float) -> None:
        """Fill the canvas with a rectangle in level-0 pixels, and a margin."""
        self.centre_on((left + right) / 2, (top + bottom) / 2)
        extent = np.array([bottom - top, right - left]) * self.mpp
        self.camera.zoom = 0.85 * float((np.array(self.viewer.canvas.size) / extent).min())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.moved.emit()
        return False

    @property
    def _middle(self) -> np.ndarray:
        return np.array(self.camera.center[:0:-1]) / self.mpp + 0.5

    @property
    def _zoom(self) -> np.ndarray:
        """Canvas pixels to a level-0 pixel, across and down; negative on a flipped axis."""
        vertical, horizontal = map(str, self.camera.orientation2d)
        signs = np.where([horizontal == "right", vertical == "down"], 1, -1)
        return signs * self.camera.zoom * self.mpp

    def _move(self, _: object) -> None:
        self.moved.emit()


class OnCanvas:
    """Base of the objects that keep napari's layers in step with the session."""

    def __init__(self, view: View) -> None:
        self.view, self.viewer, self.session = view, view.viewer, view.session
        self.listen = view.loop.listen

    def follow(self, slot: Callable[..., object], *fields: str) -> None:
        """Call a method whenever one of the session's fields changes."""
        self.listen(slot, *(self.session.events[field] for field in fields))


class Pane(QWidget):
    """A transparent widget over the whole canvas, which lets the mouse through."""

    def __init__(self, view: View) -> None:
        super().__init__(view.canvas)
        self._view = view
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self.hide()
        view.moved.connect(self.redraw)
        view.loop.on_close(self.deleteLater)

    def redraw(self) -> None:
        self.setGeometry(self._view.canvas.rect())
        self.update()


def plate_for(painter: QPainter, text: str, foot: QPointF) -> QRectF:
    """The rectangle for a label that stands on the point `foot`, kept inside the canvas."""
    metrics, room = painter.fontMetrics(), painter.window()
    width, height = metrics.horizontalAdvance(text) + 16, metrics.height() + 4
    left = min(max(foot.x() - width / 2, 0), room.width() - width)
    return QRectF(left, max(foot.y() - height - 3, 0), width, height)


def draw_plate(painter: QPainter, plate: QRectF, text: str, edge: QColor) -> None:
    """Paint a label white on black, which can be read over glass or stain in any theme."""
    painter.setPen(edge)
    painter.setBrush(PLATE)
    painter.drawRoundedRect(plate, 4, 4)
    painter.setPen(Qt.GlobalColor.white)
    painter.drawText(plate, Qt.AlignmentFlag.AlignCenter, text)


class Label(NamedTuple):
    text: str
    foot: np.ndarray  # in level-0 pixels


class RegionLabels(Pane):
    """Each region's name and grade, written above it. Of two that overlap, the first is shown."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.labels: list[Label] = []

    def show_result(self, result: Result | None) -> None:
        self.labels = []
        if result and result.maps.tiles:
            for region in result.regions[:MAX_LABELS]:
                if text := _text(region, result):
                    self.labels.append(Label(text, _top(region, result.maps.tiles)))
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
