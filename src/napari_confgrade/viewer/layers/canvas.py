"""Qt widgets over napari's canvas, for what must keep its size and contrast at any zoom."""

from contextlib import suppress
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QOpenGLWidget, QWidget

from napari_confgrade.viewer.controllers.session import Session

PLATE = QColor(20, 22, 26, 225)


class View(QObject):
    """Turns level-0 pixels into places on the canvas, and back."""

    moved = Signal()

    def __init__(self, viewer: Any, session: Session) -> None:
        super().__init__()
        self._viewer, self._session, self._camera = viewer, session, viewer.scene.camera
        self.canvas = viewer.window.main_menu.window().centralWidget().findChild(QOpenGLWidget)
        self.canvas.installEventFilter(self)
        camera, dims = self._camera.events, viewer.dims.events
        self._watched = camera.center, camera.zoom, camera.orientation, dims.order, dims.ndisplay
        for signal in self._watched:
            signal.connect(self._move)

    @property
    def flat(self) -> bool:
        """Whether a slide is on screen and its places can be told: not in 3D, nor transposed."""
        dims = self._viewer.dims
        upright = tuple(dims.displayed) == (dims.ndim - 2, dims.ndim - 1)
        return self._session.slide is not None and upright and not self._viewer.canvas.grid.enabled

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
        mpp = self._session.mpp or 1.0
        self._camera.center = (y - 0.5) * mpp, (x - 0.5) * mpp

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.moved.emit()
        return False

    def discard(self, *parts: QObject) -> None:
        for part in parts:
            with suppress(RuntimeError):  # it went with a window that was closed
                part.deleteLater()

    def close(self) -> None:
        for signal in self._watched:
            signal.disconnect(self._move)

    @property
    def _middle(self) -> np.ndarray:
        return np.array(self._camera.center[:0:-1]) / (self._session.mpp or 1.0) + 0.5

    @property
    def _zoom(self) -> np.ndarray:
        """Canvas pixels to a level-0 pixel, across and down; negative on a flipped axis."""
        vertical, horizontal = map(str, self._camera.orientation2d)
        signs = np.where([horizontal == "right", vertical == "down"], 1, -1)
        return signs * self._camera.zoom * (self._session.mpp or 1.0)

    def _move(self, _: object) -> None:
        self.moved.emit()


class Pane(QWidget):
    """A clear sheet over the whole canvas, which lets the mouse through."""

    def __init__(self, view: View) -> None:
        super().__init__(view.canvas)
        self._view = view
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self.hide()
        view.moved.connect(self.redraw)

    def redraw(self) -> None:
        self.setGeometry(self._view.canvas.rect())
        self.update()


def plate_for(painter: QPainter, text: str, foot: QPointF) -> QRectF:
    """Where a text's plate lies if it stands on `foot`, moved onto the canvas if need be."""
    metrics, room = painter.fontMetrics(), painter.window()
    width, height = metrics.horizontalAdvance(text) + 16, metrics.height() + 4
    left = min(max(foot.x() - width / 2, 0), room.width() - width)
    return QRectF(left, max(foot.y() - height - 3, 0), width, height)


def draw_plate(painter: QPainter, plate: QRectF, text: str, edge: QColor) -> None:
    """White on black, which can be read on glass, on stain and off the slide in any theme."""
    painter.setPen(edge)
    painter.setBrush(PLATE)
    painter.drawRoundedRect(plate, 4, 4)
    painter.setPen(Qt.GlobalColor.white)
    painter.drawText(plate, Qt.AlignmentFlag.AlignCenter, text)
