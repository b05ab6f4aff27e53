"""The canvas's coordinates, and the labels that Qt paints over it at a fixed size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QOpenGLWidget, QWidget

from napari_confgrade.lab.signout import Part
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.threads import QtLoop

PLATE, READERS_PLATE = QColor(20, 22, 26, 225), QColor(0, 80, 160, 240)
MAX_LABELS = 60  # in view at once
_LONGEST_PX = 260
# The screen's vertical and horizontal directions at each quarter turn clockwise.
_TURNS = ("down", "right"), ("down", "left"), ("up", "left"), ("up", "right")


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
        """The size of a level-0 pixel in napari's world units: µm, or 1 if it is unknown."""
        return self.session.mpp or 1.0

    @property
    def zoom(self) -> float:
        """Screen pixels per level-0 pixel."""
        return self.camera.zoom * self.mpp

    @property
    def flat(self) -> bool:
        """Whether a slide is shown in plain 2D, so that positions can be converted."""
        dims = self.viewer.dims
        upright = sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]
        return self.session.slide is not None and upright and not self.viewer.canvas.grid.enabled

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The rectangle on screen, as left, top, right and bottom in the slide's level-0 pixels."""
        corners = self.on_slide(QPointF()), self.on_slide(QRectF(self.canvas.rect()).bottomRight())
        (left, top), (right, bottom) = np.sort(corners, axis=0)
        return left, top, right, bottom

    @property
    def middle(self) -> np.ndarray:
        return np.array(self.camera.center[:0:-1])[self._axes] / self.mpp + 0.5

    @property
    def turns(self) -> int:
        """How many quarter turns clockwise the slide is shown by."""
        return _TURNS.index(tuple(map(str, self.camera.orientation2d)))

    def turn_to(self, turns: int) -> None:
        """Show the slide at this many quarter turns clockwise, by swapping and flipping axes."""
        dims, middle, zoom, turns = self.viewer.dims, self.middle, self.camera.zoom, turns % 4
        order = *dims.order[:-2], *sorted(dims.order[-2:], reverse=bool(turns % 2))
        if (turns, order) != (self.turns, dims.order):
            dims.order, self.camera.orientation2d = order, _TURNS[turns]
            self.centre_on(*middle)
            self.camera.zoom = zoom

    def pan(self, across: float, down: float) -> None:
        """Pan right and down by these fractions of the canvas's width and height."""
        size = self.canvas.size()
        place = QPointF((0.5 + across) * size.width(), (0.5 + down) * size.height())
        self.centre_on(*self.on_slide(place))

    def to_canvas(self, xy: np.ndarray) -> np.ndarray:
        centre = np.array([self.canvas.width(), self.canvas.height()]) / 2
        return (xy - self.middle)[..., self._axes] * self._zoom + centre

    def on_slide(self, place: QPointF) -> np.ndarray:
        offset = place - QRectF(self.canvas.rect()).center()
        return self.middle + ((offset.x(), offset.y()) / self._zoom)[self._axes]

    def centre_on(self, x: float, y: float) -> None:
        self.camera.center = tuple((np.array([y, x])[self._axes] - 0.5) * self.mpp)

    def go_to(self, left: float, top: float, right: float, bottom: float) -> None:
        """Pan and zoom so that a rectangle in level-0 pixels fills the canvas, with a margin."""
        self.centre_on((left + right) / 2, (top + bottom) / 2)
        extent = np.array([bottom - top, right - left]).clip(1)[self._axes] * self.mpp
        self.camera.zoom = 0.85 * float((np.array(self.viewer.canvas.size) / extent).min())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.moved.emit()
        return False

    @property
    def _axes(self) -> list[int]:
        """Which of the slide's x and y runs across the screen, and which down it."""
        first, second = self.viewer.dims.displayed[-2:]
        return [0, 1] if first < second else [1, 0]

    @property
    def _zoom(self) -> np.ndarray:
        """Screen pixels per level-0 pixel, across and down; negative on a flipped axis."""
        vertical, horizontal = map(str, self.camera.orientation2d)
        signs = np.where([horizontal == "right", vertical == "down"], 1, -1)
        return signs * self.zoom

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
        self._view, self.session = view, view.session
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self.hide()
        view.moved.connect(self.redraw)
        view.loop.on_close(self.deleteLater)

    def redraw(self) -> None:
        self.setGeometry(self._view.canvas.rect())
        self.update()


def plate_for(pane: QWidget, text: str, foot: QPointF) -> QRectF:
    """The box for a text label, centred just above the point `foot` and kept inside the canvas."""
    metrics, room = pane.fontMetrics(), pane.rect()
    width, height = metrics.horizontalAdvance(text) + 16, metrics.height() + 4
    left = min(max(foot.x() - width / 2, 0), room.width() - width)
    return QRectF(left, max(foot.y() - height - 3, 0), width, height)


def draw_plate(
    painter: QPainter, plate: QRectF, text: str, edge: QColor, fill: QColor = PLATE
) -> None:
    """Paint white text in a dark rounded box, which is readable over glass or stain."""
    painter.setPen(edge)
    painter.setBrush(fill)
    painter.drawRoundedRect(plate, 4, 4)
    painter.setPen(Qt.GlobalColor.white)
    painter.drawText(plate, Qt.AlignmentFlag.AlignCenter, text)


class Label(NamedTuple):
    text: str
    points: np.ndarray  # spread over the part, in level-0 pixels
    reach: float  # how far the part extends around each
    by_reader: bool


class RegionLabels(Pane):
    """Labels each lesion and region in view with its name and grade, moved so as not to overlap."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.labels: list[Label] = []

    def show_parts(self, parts: Sequence[Part]) -> None:
        shown = [part for part in parts if not (part.deleted and part.kind == "lesion")]
        self.labels = [_label(part) for part in sorted(shown, key=lambda p: p.kind == "unfamiliar")]
        self.redraw()

    def placed(self) -> list[tuple[Label, QRectF, QPointF]]:
        """Lay out the labels in view. Returns each with its box and the point that it refers to."""
        view, metrics = self._view, self.fontMetrics()
        size = np.array([self.width(), self.height()])
        # The buttons in the canvas's corner would hide a label.
        corners = (each for each in view.canvas.children() if each.property("covers"))
        taken = [QRectF(each.geometry()) for each in corners if each.isVisible()]
        placed: list[tuple[Label, QRectF, QPointF]] = []
        for label in self.labels if view.flat else []:
            points, reach = view.to_canvas(label.points), label.reach * view.zoom
            points = points[((points > -reach) & (points < size + reach)).all(axis=1)]
            if not len(points) or len(placed) == MAX_LABELS:
                continue
            top = points[np.lexsort([abs(points[:, 0] - points[:, 0].mean()), points[:, 1]])[0]]
            foot = QPointF(*(top - (0, reach)).clip(0, size))
            text = metrics.elidedText(label.text, Qt.TextElideMode.ElideMiddle, _LONGEST_PX)
            plate = plate_for(self, text, foot)
            steps = sorted(range(-12, 13), key=abs)
            tried = (plate.translated(0, step * (plate.height() + 2)) for step in steps)
            inside = filter(QRectF(self.rect()).contains, tried)
            free = (each for each in inside if not any(map(each.intersects, taken)))
            taken.append(next(free, plate))
            placed.append((label._replace(text=text), taken[-1], foot))
        return placed

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, placed = QPainter(self), self.placed()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(PLATE)
        for _, plate, foot in placed:
            painter.drawLine(plate.center(), foot)
        for label, plate, _ in placed:
            fill = READERS_PLATE if label.by_reader else PLATE
            draw_plate(painter, plate, label.text, QColor("silver"), fill)


def _label(part: Part) -> Label:
    if part.kind == "excluded":
        text = f"{part.name}: {part.model_says}"
    elif part.readers_say:
        text = f"{part.name}: {part.readers_say}"
    elif part.grade and not part.is_guess and not _has_lesions(part):
        text = f"{part.name}: {part.grade} (model)"
    else:
        text = part.name
    by_reader = part.by in ("reader", "dispute")
    if not len(part.tiles):
        return Label(text, shapely.get_coordinates(part.outline), 0, by_reader)
    half = part.grid.size / 2
    return Label(text, part.grid.xy[part.tiles] + half, half, by_reader)


def _has_lesions(part: Part) -> bool:
    """Whether the part is a fragment that takes its grade from a lesion, not all its tissue."""
    is_mildest = part.grade == part.result.scale.grades[0]
    return part.kind == "fragment" and not is_mildest and bool(part.result.maps.lesions)
