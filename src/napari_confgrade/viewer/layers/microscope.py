"""The tools on the canvas: magnification buttons, the ruler, and the values under the pointer."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QApplication, QPushButton

from napari_confgrade.results.maps import describe_tile
from napari_confgrade.viewer.layers.canvas import OnCanvas, Pane, View, draw_plate, plate_for
from napari_confgrade.viewer.layers.overlays import Overlays
from napari_confgrade.viewer.layers.overview import CLOSE_POWER, Inset
from napari_confgrade.viewer.widgets.controls import button

UM_PER_PIXEL_AT_1X = 10  # by the scanners' convention, 40× is 0.25 µm to a pixel
POWERS = {"Q": 2, "W": 10, "R": 20, "E": 40}
_REST_MS = 300  # a view that only flew past was not looked at


class _KeyRelease(QObject):
    """Calls back once, when a held key is released or the window loses the focus."""

    def __init__(self, key: Qt.Key, released: Callable[[], object]) -> None:
        super().__init__()
        self._key, self._released = key, released

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_release = event.type() == QEvent.Type.KeyRelease and not event.isAutoRepeat()
        if (
            is_release and event.key() == self._key
        ) or event.type() == QEvent.Type.WindowDeactivate:
            QApplication.instance().removeEventFilter(self)
            self._released()
        return False


class Microscope(OnCanvas):
    """The canvas's buttons and status text. `keys` maps each shortcut to its action."""

    def __init__(self, overlays: Overlays, fit: Callable[[], object]) -> None:
        view = overlays.view
        super().__init__(view)
        self._overlays, self._survey = overlays, overlays.survey
        self._text, self._hovered = self.viewer.canvas.overlays.text, ""
        self._release = _KeyRelease(Qt.Key.Key_G, lambda: overlays.lift(False))
        view.loop.on_close(self._release.deleteLater)
        self.ruler = Ruler(view)
        self.keys: dict[str, Callable[[], object]] = {"G": self._lift_maps, "H": self._toggle_maps}
        self.buttons: dict[str, QPushButton] = {}
        self._add("F", "Fit", "The whole slide", fit)
        for key, power in POWERS.items():
            self._add(key, f"{power}×", f"Go to {power}×", partial(self.magnify, power))
        self._add("M", "Ruler", "Measure a length, or put the ruler away", self.ruler.toggle)
        self._add("I", "▾", "Hide or show the overview", lambda: self.inset.toggle())
        self.buttons["M"].setCheckable(True)
        self.ruler.toggled.connect(self.buttons["M"].setChecked)
        self.inset: Inset = Inset(self._survey, self.buttons.values())
        self._rest = view.loop.timer(self._note_view)
        view.moved.connect(lambda: self._rest.start(_REST_MS))
        self.listen(self._follow_slide, self._survey.changed)
        self.listen(self._update_text, view.camera.events.zoom)
        self.listen(self._hover, self.viewer.cursor.events.position)
        self.follow(self.ruler.put_away, "slide")
        fields = "slide", "settings", "result", "concealed", "overlays", "awaiting_maps"
        self.follow(self._forget_tile, *fields)

    @property
    def magnification(self) -> float | None:
        return self.view.camera.zoom * UM_PER_PIXEL_AT_1X if self.session.mpp else None

    def magnify(self, power: float) -> None:
        if self.session.mpp:
            self.view.camera.zoom = power / UM_PER_PIXEL_AT_1X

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
            self.inset.renew()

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
    """Measures the length of one mouse drag. The line then stays while the slide is moved."""

    toggled = Signal(bool)

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.session = view.session
        self.ends: list[np.ndarray] = []
        self.setCursor(Qt.CursorShape.CrossCursor)

    @property
    def text(self) -> str:
        if not self.ends:
            return "Drag across what you want to measure"
        pixels = math.dist(*self.ends)
        if not self.session.mpp:
            return f"{pixels:,.0f} pixels (no pixel size)"
        length = pixels * self.session.mpp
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
