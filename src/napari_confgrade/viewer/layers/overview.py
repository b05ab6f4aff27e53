"""The minimap in the canvas's corner, which shows what has been viewed at high magnification."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
from PIL import Image
from psygnal import Signal
from qtpy.QtCore import QPointF, QRectF, QSize, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QTransform
from qtpy.QtWidgets import QLabel, QPushButton, QWidget

from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import Tissue
from napari_confgrade.viewer.controllers.slide import (
    ThumbnailAndTissue,
    cached_thumbnail_and_tissue,
    thumbnail_and_tissue,
)
from napari_confgrade.viewer.layers.canvas import OnCanvas, View
from napari_confgrade.viewer.widgets.controls import pixmap, row, stack

CLOSE_POWER = 5
_CELLS = 160  # along the slide's longer side
_LARGEST = QSize(190, 130)
_UNSEEN = 0.55  # the relative brightness of parts not yet seen
_STYLE = """
QWidget { background: #14161a; color: white; font-size: 8pt; }
QPushButton { background: #3a3f48; padding: 2px 4px; margin: 0; min-width: 0; border-radius: 2px; }
QPushButton:hover, QPushButton:checked { background: #0072b2; }
QPushButton:disabled { color: #8a8f98; }
"""


class Survey(OnCanvas):
    """The open slide's thumbnail and tissue mask, and which parts have been seen at high power.

    If the thumbnail and mask cannot be made, no error is shown here: grading reports the cause.
    """

    changed = Signal()  # `thumbnail` or `tissue` changed
    looked = Signal()  # `views` changed

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self._worker = view.loop.worker(yields=True)
        self.thumbnail: np.ndarray | None = None
        self.tissue: Tissue | None = None
        self._subject: object = None
        self._tissue_shares = np.ones(1)
        self.views: list[tuple[int, int, int, int]] = []  # the rectangles of cells that were seen
        self.follow(self._follow, "slide", "settings", "model")

    @property
    def seen(self) -> np.ndarray:
        """Which cells of a grid over the slide have been on screen at CLOSE_POWER or more."""
        slide = self.session.slide
        assert slide
        seen = np.zeros(_grid(slide)[::-1], bool)
        for left, top, right, bottom in self.views:
            seen[top:bottom, left:right] = True
        return seen

    @property
    def share_seen(self) -> float:
        """The share of the tissue that has been seen; of the slide, if no tissue was found."""
        seen = self.seen
        return float(np.average(seen, weights=np.broadcast_to(self._tissue_shares, seen.shape)))

    def look_at(self, left: float, top: float, right: float, bottom: float) -> None:
        """Count the cells whose middles lie in a rectangle of level-0 pixels as seen."""
        slide = self.session.slide
        if not slide:
            return
        corners = np.array([[left, top], [right, bottom]]) / (slide.width, slide.height)
        (x0, y0), (x1, y1) = np.rint(corners.clip(0, 1) * _grid(slide)).astype(int).tolist()
        if not self.seen[y0:y1, x0:x1].all():
            self.views.append((x0, y0, x1, y1))
            self.looked.emit()

    def _follow(self) -> None:
        session, slide = self.session, self.session.slide
        subject = slide and (slide, session.mpp, session.sensitivity)
        if subject == self._subject:
            return
        self._subject = subject
        self._worker.cancel()
        known = slide and cached_thumbnail_and_tissue(slide, session.mpp, session.sensitivity)
        self._take(slide, known or (None, None))
        if slide and not known:
            job = thumbnail_and_tissue(slide, session.mpp, session.sensitivity)
            self._worker.start(job, done=partial(self._take, slide), failed=lambda _: None)

    def _take(self, slide: Slide | None, found: ThumbnailAndTissue) -> None:
        self.thumbnail, self.tissue = found
        self._tissue_shares = np.ones(1)
        if slide and self.tissue and self.tissue.mask.any():
            mask = Image.fromarray(self.tissue.mask.astype(np.float32))
            self._tissue_shares = np.asarray(mask.resize(_grid(slide), Image.Resampling.BOX))
        self.changed.emit()


def _grid(slide: Slide) -> tuple[int, int]:
    cell = max(slide.width, slide.height) / _CELLS
    return max(round(slide.width / cell), 1), max(round(slide.height / cell), 1)


class Overview(QWidget):
    """A minimap of the slide, dimmed where not yet seen at 5× or more. A click pans there."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self._view, self.session, self._survey = survey.view, survey.session, survey
        self._picture = QPixmap()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip(
            f"Bright parts have been on your screen at {CLOSE_POWER}× or more. "
            "Click or drag to go somewhere."
        )

    def renew(self, thumbnail: np.ndarray) -> None:
        seen = self._survey.seen
        rows, columns = (
            np.arange(pixels) * cells // pixels
            for pixels, cells in zip(thumbnail.shape, seen.shape, strict=False)
        )
        light = np.where(seen[np.ix_(rows, columns)], 1, _UNSEEN)
        self._picture = pixmap((thumbnail * light[..., None]).astype(np.uint8))

    def fit(self) -> None:
        """Set the widget's height to fit the thumbnail, at the slide's present rotation."""
        size = self._picture.size().transposed() if self._view.turns % 2 else self._picture.size()
        size.scale(_LARGEST, Qt.AspectRatioMode.KeepAspectRatio)
        self.setFixedHeight(max(size.height(), 8))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        slide = self.session.slide
        if not slide:
            return
        painter, whole = QPainter(self), QRectF(0, 0, slide.width, slide.height)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        transform = self._transform(slide)
        painter.setTransform(transform)
        painter.drawPixmap(whole, self._picture, QRectF(self._picture.rect()))
        painter.resetTransform()
        left, top, right, bottom = self._view.bounds
        shown = QRectF(QPointF(left, top), QPointF(right, bottom)).intersected(whole)
        for colour, width in ("black", 3), ("yellow", 1):
            painter.setPen(QPen(QColor(colour), width))
            painter.drawRect(transform.mapRect(shown).adjusted(0, 0, -1, -1))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if slide := self.session.slide:
            place = self._transform(slide).inverted()[0].map(event.position())
            self._view.centre_on(*np.clip([place.x(), place.y()], 0, [slide.width, slide.height]))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def _transform(self, slide: Slide) -> QTransform:
        """The transform from the slide's level-0 pixels to this widget's pixels."""
        turns = self._view.turns
        across, down = (slide.height, slide.width) if turns % 2 else (slide.width, slide.height)
        zoom = min(self.width() / across, self.height() / down)
        centred = QTransform.fromTranslate(self.width() / 2, self.height() / 2).rotate(90 * turns)
        return centred.scale(zoom, zoom).translate(-slide.width / 2, -slide.height / 2)


class Inset(QWidget):
    """The panel in the canvas's top right corner: the tool buttons above the minimap."""

    def __init__(self, survey: Survey, buttons: Iterable[QPushButton]) -> None:
        super().__init__(survey.view.canvas)
        self._view, self.session, self._survey = survey.view, survey.session, survey
        self._unfolded: bool | None = None  # until the user chooses, it depends on the zoom
        self.overview, self.seen = Overview(survey), QLabel()
        self.seen.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setStyleSheet(_STYLE)
        self.setProperty("covers", True)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        stack(row(*buttons, spacing=2), self.overview, self.seen, into=self)
        self.layout().setContentsMargins(3, 3, 3, 3)
        self._view.moved.connect(self._place)
        self._view.loop.on_close(self.deleteLater)
        self.renew()

    def toggle(self) -> None:
        """Fold the overview away, or bring it back. The buttons stay."""
        self._unfolded = self.overview.isHidden()
        self.renew()

    def renew(self) -> None:
        wanted = self._unfolded is not False and self._view.flat
        thumbnail = self._survey.thumbnail if wanted else None
        if thumbnail is not None:
            self.overview.renew(thumbnail)
            percent = math.floor(100 * self._survey.share_seen + 1e-4)  # 100 only for all of it
            whole = "tissue" if self._survey.tissue else "slide"
            said = f"{percent}% of the {whole} seen at {CLOSE_POWER}× or more"
            self.seen.setText(said if self.session.mpp else "No pixel size, so no magnification")
        self.seen.setVisible(thumbnail is not None)
        self._place()

    @property
    def _shows_all(self) -> bool:
        """Whether the whole slide is on screen, so that the overview is not needed."""
        slide, (left, top, right, bottom) = self.session.slide, self._view.bounds
        return not slide or bool(max(left, top, slide.width - right, slide.height - bottom) <= 0)

    def _place(self) -> None:
        self.setVisible(self._view.flat)
        self.overview.setHidden(self.seen.isHidden() or (not self._unfolded and self._shows_all))
        self.overview.fit()
        self.adjustSize()
        self.move(self._view.canvas.width() - self.width() - 4, 4)
