"""The corner of the canvas: the objectives, and an overview of what has been looked at."""

import math
from collections.abc import Iterable

import numpy as np
from qtpy.QtCore import QPointF, QRectF, QSize, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap
from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.layers.canvas import View
from napari_confgrade.viewer.layers.survey import CLOSE_POWER, Survey

_LARGEST = QSize(190, 130)
_UNSEEN = 0.55  # of its brightness
_STYLE = """
QWidget { background: #14161a; color: white; font-size: 8pt; }
QPushButton { background: #3a3f48; padding: 2px 4px; margin: 0; min-width: 0; border-radius: 2px; }
QPushButton:hover, QPushButton:checked { background: #0072b2; }
QPushButton:disabled { color: #8a8f98; }
"""


class Overview(QWidget):
    """The whole slide, dark where it has not been looked at closely. A click goes there."""

    def __init__(self, view: View, session: Session, survey: Survey) -> None:
        super().__init__()
        self._view, self._session, self._survey = view, session, survey
        self._picture = QPixmap()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip(
            f"Bright parts have been on screen at {CLOSE_POWER}× or more since this window "
            "was opened. Click or drag to go somewhere."
        )

    def renew(self, thumbnail: np.ndarray) -> None:
        seen = self._survey.seen
        rows, columns = (
            np.arange(pixels) * cells // pixels
            for pixels, cells in zip(thumbnail.shape, seen.shape, strict=False)
        )
        light = np.where(seen[np.ix_(rows, columns)], 1, _UNSEEN)
        lit = (thumbnail * light[..., None]).astype(np.uint8)
        (height, width, _), rgb = lit.shape, QImage.Format.Format_RGB888
        self._picture = QPixmap.fromImage(
            QImage(lit.tobytes(), width, height, 3 * width, rgb).copy()
        )
        size = self._picture.size().scaled(_LARGEST, Qt.AspectRatioMode.KeepAspectRatio)
        self.setFixedHeight(max(size.height(), 8))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (slide := self._session.slide):
            return
        painter, frame = QPainter(self), self._frame
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawPixmap(frame, self._picture, QRectF(self._picture.rect()))
        left, top, right, bottom = np.multiply(self._view.bounds, frame.width() / slide.width)
        shown = QRectF(QPointF(left, top), QPointF(right, bottom)).translated(frame.topLeft())
        for colour, width in ("black", 3), ("yellow", 1):
            painter.setPen(QPen(QColor(colour), width))
            painter.drawRect(shown.intersected(frame.adjusted(1, 1, -2, -2)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if slide := self._session.slide:
            place = (event.position() - self._frame.topLeft()) * slide.width / self._frame.width()
            self._view.centre_on(*np.clip([place.x(), place.y()], 0, [slide.width, slide.height]))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    @property
    def _frame(self) -> QRectF:
        size = self._picture.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
        return QRectF((self.width() - size.width()) / 2, 0, max(size.width(), 1), size.height())


class Inset(QWidget):
    def __init__(
        self, view: View, session: Session, survey: Survey, buttons: Iterable[QPushButton]
    ) -> None:
        super().__init__(view.canvas)
        self._view, self._session, self._survey = view, session, survey
        self._unfolded: bool | None = None  # until the user says, it depends on the view
        self.overview, self.seen = Overview(view, session, survey), QLabel()
        self.seen.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setStyleSheet(_STYLE)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        column, top = QVBoxLayout(self), QHBoxLayout()
        column.setSpacing(2)
        column.addLayout(top)
        for layout, parts in (top, buttons), (column, (self.overview, self.seen)):
            for part in parts:
                layout.addWidget(part)
        self.layout().setContentsMargins(3, 3, 3, 3)
        view.moved.connect(self._place)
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
            self.seen.setText(said if self._session.mpp else "No pixel size, so no magnification")
        self.seen.setVisible(thumbnail is not None)
        self._place()

    @property
    def _shows_all(self) -> bool:
        """The overview would then only cover tissue."""
        slide, (left, top, right, bottom) = self._session.slide, self._view.bounds
        return not slide or bool(
            max(left, top) <= 0 and right >= slide.width and bottom >= slide.height
        )

    def _place(self) -> None:
        self.setVisible(self._view.flat)
        self.overview.setHidden(self.seen.isHidden() or (not self._unfolded and self._shows_all))
        self.adjustSize()
        self.move(self._view.canvas.width() - self.width() - 4, 4)
        self.overview.update()
