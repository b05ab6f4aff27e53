"""Measuring a length on the slide."""

import math

import numpy as np
from qtpy.QtCore import QLineF, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen

from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.layers.canvas import Pane, View, draw_plate, plate_for


class Ruler(Pane):
    """It takes the mouse for one drag. The line then stays while the slide is moved."""

    toggled = Signal(bool)

    def __init__(self, view: View, session: Session) -> None:
        super().__init__(view)
        self._session = session
        self.ends: list[np.ndarray] = []
        self.setCursor(Qt.CursorShape.CrossCursor)

    @property
    def text(self) -> str:
        if not self.ends:
            return "Drag across what you want to measure"
        pixels = math.dist(*self.ends)
        if not self._session.mpp:
            return f"{pixels:,.0f} pixels (no pixel size)"
        length = pixels * self._session.mpp
        if length >= 999.5:
            return f"{length / 1000:.2f} mm"
        return f"{length:.{1 if length < 99.95 else 0}f} µm"

    def toggle(self) -> None:
        self._use(self.isHidden() and self._view.flat)

    def put_away(self) -> None:
        self._use(False)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.ends = [self._view.on_slide(event.position())] * 2
        self.update()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.ends:
            self.ends[1] = self._view.on_slide(event.position())
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)
        if self.ends and math.dist(*self.ends):
            self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        else:  # a click
            self.ends = []

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, foot = QPainter(self), QPointF(self.width() / 2, self.height() - 8)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if self.ends and self._view.flat:
            line = QLineF(*map(self._view.on_canvas, self.ends))
            for colour, width in ("black", 4), ("white", 2):
                painter.setPen(QPen(QColor(colour), width))
                painter.drawLine(line)
                for end in line.p1(), line.p2():
                    painter.drawEllipse(end, 2, 2)
            if self.rect().contains(line.center().toPoint()):
                foot = line.center() - QPointF(0, 6)
        draw_plate(painter, plate_for(painter, self.text, foot), self.text, QColor("white"))

    def _use(self, wanted: bool) -> None:
        self.ends = []
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, not wanted)
        self.setVisible(wanted)
        self.redraw()
        self.toggled.emit(wanted)
