"""The tools on the canvas: magnification buttons, the ruler, and the values under the pointer."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import shapely
from qtpy.QtCore import QBuffer, QEvent, QLineF, QObject, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QApplication, QPushButton

from napari_confgrade.lab.findings import describe_length
from napari_confgrade.results.maps import describe_tile
from napari_confgrade.viewer.controllers.findings import FindingController
from napari_confgrade.viewer.layers.canvas import OnCanvas, Pane, View, draw_plate, plate_for
from napari_confgrade.viewer.layers.overlays import Overlays
from napari_confgrade.viewer.layers.overview import CLOSE_POWER, Inset
from napari_confgrade.viewer.widgets.controls import button

UM_PER_PIXEL_AT_1X = 10  # by the scanners' convention, 40× is 0.25 µm to a pixel
POWERS = {"Q": 2, "W": 10, "R": 20, "E": 40}
PAN_KEYS = {"Left": (-0.25, 0), "Right": (0.25, 0), "Up": (0, -0.25), "Down": (0, 0.25)}
_SNAPSHOT_PX = 1200
_REST_MS = 300  # a view counts as seen once it has stayed still this long


class _KeyRelease(QObject):
    """Calls back once, when a held key is released or the window loses the focus."""

    def __init__(self, key: Qt.Key, released: Callable[[], object]) -> None:
        super().__init__()
        self._key, self._released = key, released

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_release = event.type() == QEvent.Type.KeyRelease and not event.isAutoRepeat()
        is_left = event.type() == QEvent.Type.WindowDeactivate
        if is_left or (is_release and event.key() == self._key):
            QApplication.instance().removeEventFilter(self)
            self._released()
        return False


class Microscope(OnCanvas):
    """The canvas's zoom, ruler and photo tools, and its status text. `keys` has their shortcuts."""

    def __init__(
        self, overlays: Overlays, fit: Callable[[], object], findings: FindingController
    ) -> None:
        view = overlays.view
        super().__init__(view)
        self._overlays, self._survey = overlays, overlays.survey
        self._text, self._hovered = self.viewer.canvas.overlays.text, ""
        self._release = _KeyRelease(Qt.Key.Key_G, lambda: overlays.lift(False))
        view.loop.on_close(self._release.deleteLater)
        self._findings, self.ruler = findings, Ruler(view)
        self.ruler.measured.connect(findings.measure)
        self.follow(self.ruler.redraw, "signout")
        self.follow(self.ruler.put_away, "slide")
        self.keys: dict[str, Callable[[], object]] = {"G": self._lift_maps, "H": self._toggle_maps}
        self.buttons: dict[str, QPushButton] = {}
        self._add("F", "Fit", "The whole slide", fit)
        for key, power in POWERS.items():
            self._add(key, f"{power}×", f"Go to {power}×", partial(self.magnify, power))
        self._add("M", "Ruler", "Measure a length, which is saved", self.ruler.toggle)
        self._add("P", "Photo", "Put this view into the report", self.take_snapshot)
        self._add("K", "↻", "Rotate the slide by a quarter turn", self.rotate)
        self._add("I", "▾", "Hide or show the overview", lambda: self.inset.toggle())
        self.buttons["M"].setCheckable(True)
        self.ruler.toggled.connect(self.buttons["M"].setChecked)
        self.inset: Inset = Inset(self._survey, self.buttons.values())
        self._rest = view.loop.timer(self._note_view)
        view.moved.connect(lambda: self._rest.start(_REST_MS))
        self.listen(self._follow_slide, self._survey.changed)
        self.listen(self.inset.renew, self._survey.looked)
        self.listen(self._update_text, view.camera.events.zoom)
        self.listen(self._hover, self.viewer.cursor.events.position)
        fields = "slide", "settings", "result", "concealed", "overlays", "awaiting_maps"
        self.follow(self._forget_tile, *fields)

    @property
    def magnification(self) -> float | None:
        return self.view.camera.zoom * UM_PER_PIXEL_AT_1X if self.session.mpp else None

    def magnify(self, power: float) -> None:
        if self.session.mpp:
            self.view.camera.zoom = power / UM_PER_PIXEL_AT_1X

    def rotate(self) -> None:
        if self.view.flat:
            self.view.turn_to(self.view.turns + 1)

    def take_snapshot(self) -> None:
        """Add a JPEG of the canvas to the slide's report, with outlines, labels and scale bar."""
        if not self.view.flat:
            return
        self._forget_tile()
        self.inset.hide()
        picture, jpeg = self.view.canvas.grab(), QBuffer()
        self.inset.show()
        width = min(picture.width(), _SNAPSHOT_PX)
        picture = picture.scaledToWidth(width, Qt.TransformationMode.SmoothTransformation)
        picture.save(jpeg, "JPEG", 90)
        if self._findings.keep_snapshot(bytes(jpeg.data()), self.view.bounds):
            self.session.say("This view is now in the report.")

    def _add(self, key: str, text: str, tip: str, action: Callable[[], object]) -> None:
        self.keys[key], self.buttons[key] = action, button(text, f"{tip} ({key})", action)

    def _toggle_maps(self) -> None:
        self.session.overlays = not self.session.overlays

    def _lift_maps(self) -> None:
        QApplication.instance().installEventFilter(self._release)
        self._overlays.lift(True)

    def _follow_slide(self) -> None:
        for key in POWERS:
            self.buttons[key].setEnabled(self.session.mpp is not None)
        self.inset.renew()
        self._rest.start(_REST_MS)

    def _note_view(self) -> None:
        if self.view.flat and (self.magnification or 0) >= CLOSE_POWER:
            self._survey.look_at(*self.view.bounds)

    def _hover(self, _: object = None) -> None:
        session, raster, hovered = self.session, self._overlays.raster, ""
        if raster and session.maps and session.scale and session.overlays:
            y, x = np.array(self.viewer.cursor.position[-2:]) / self.view.mpp + 0.5
            tile = raster.tile(x, y)
            if tile is not None:
                hovered = describe_tile(session.maps, tile, session.scale, session.temperature)
        if hovered and session.result and session.result.unfamiliar:
            hovered = f"Only a guess. {hovered}"
        if hovered != self._hovered:
            self._hovered = hovered
            self._update_text()

    def _forget_tile(self) -> None:
        self._hovered = ""
        self._update_text()

    def _update_text(self, _: object = None) -> None:
        if self.session.awaiting_maps:  # each change of the text has napari lay out its overlays
            return
        power = self.magnification if self.session.slide else None
        lines = [f"{power:.{0 if power >= 9.95 else 1}f}×" if power else "", self._hovered]
        text = "\n".join(filter(None, lines))
        if text != self._text.text:
            self._text.update({"text": text, "visible": bool(text), "box": True, "font_size": 8})


class Ruler(Pane):
    """Draws the slide's saved measurements. When switched on, it measures one mouse drag."""

    toggled = Signal(bool)
    measured = Signal(object)  # the line, in level-0 pixels

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.in_use = False
        self.ends: list[np.ndarray] = []
        self.setCursor(Qt.CursorShape.CrossCursor)

    def toggle(self) -> None:
        self._use(not self.in_use and self._view.flat)

    def put_away(self) -> None:
        self._use(False)

    def redraw(self) -> None:
        self.setVisible(bool(self.in_use or self.ends or self.session.signout.measurements))
        super().redraw()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.ends = [self._view.on_slide(event.position())] * 2
        self.update()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.ends:
            self.ends[1] = self._view.on_slide(event.position())
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)
        ends, self.ends = self.ends, []
        if ends and math.dist(*ends):  # not a click
            saved = self.session.signout.marks
            self._use(False)
            self.measured.emit(shapely.LineString(ends))
            if self.session.signout.marks == saved:  # it was not saved, so leave it on screen
                self.ends = ends
                self.redraw()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        saved = shapely.from_wkt([mark.wkt for mark in self.session.signout.measurements])
        lines = [*map(shapely.get_coordinates, saved), *([self.ends] if self.ends else [])]
        for ends in lines if self._view.flat else []:
            line = QLineF(*self._view.to_canvas(np.array(ends)).ravel())
            for colour, width in ("black", 4), ("white", 2):
                painter.setPen(QPen(QColor(colour), width))
                painter.drawLine(line)
                for end in line.p1(), line.p2():
                    painter.drawEllipse(end, 2, 2)
            if self.rect().contains(line.center().toPoint()):
                text = describe_length(math.dist(*ends), self.session.mpp)
                self._write(painter, text, line.center() - QPointF(0, 6))
        if self.in_use:
            hint = "Drag across what you want to measure"
            self._write(painter, hint, QPointF(self.width() / 2, self.height() - 8))

    def _write(self, painter: QPainter, text: str, foot: QPointF) -> None:
        draw_plate(painter, plate_for(self, text, foot), text, QColor("white"))

    def _use(self, wanted: bool) -> None:
        self.ends, self.in_use = [], wanted
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, not wanted)
        self.redraw()
        self.toggled.emit(wanted)
