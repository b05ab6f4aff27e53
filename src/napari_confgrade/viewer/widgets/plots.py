"""The base of the live plots, and their colours, which follow napari's theme."""

import pyqtgraph as pg
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QColor, QFont, QWheelEvent
from qtpy.QtWidgets import QLabel, QWidget

from napari_confgrade.viewer.widgets.text import SMALL, SMALL_PX, tooltip

# Mid tones, which stand out on both themes. Plots never rely on colour alone.
CORRECT, OVER, UNDER = "#3f97cf", "#d98a00", "#e0483c"
PERCENT_TICKS = [(share / 100, f"{share}%") for share in range(0, 101, 25)]


def faded(colour: QColor | str, opacity: float) -> QColor:
    made = QColor(colour)
    made.setAlphaF(opacity)
    return made


def small_font(widget: QWidget, *, bold: bool = False) -> QFont:
    font = QFont(widget.font())
    font.setPixelSize(SMALL_PX)
    font.setBold(bold)
    return font


def ink_of(widget: QWidget) -> QColor:
    """The theme's text colour."""
    return widget.palette().windowText().color()


def key(*entries: tuple[str, str, str]) -> QLabel:
    """A one-line legend. Each entry is a colour (empty for the text's), symbol and meaning."""
    parts = (f'<span style="color: {c}">{sign}</span> {meaning}' for c, sign, meaning in entries)
    made = QLabel(" &nbsp;".join(parts).replace(' style="color: "', ""))
    made.setStyleSheet(SMALL)
    made.setAlignment(Qt.AlignmentFlag.AlignCenter)
    made.setMinimumWidth(1)
    return made


class Plot(pg.GraphicsView):
    """A plot with two fixed axes. It cannot be panned or zoomed, so the wheel scrolls the dock."""

    def __init__(self, x_title: str, y_title: str, tip: str, *, height: int) -> None:
        super().__init__(background=None)
        # A whole PlotItem would bring menus and buttons that have no use here.
        self.box = pg.ViewBox(enableMouse=False, enableMenu=False)
        self.box.disableAutoRange()
        self.x_axis = pg.AxisItem("bottom", linkView=self.box, maxTickLength=3)
        self.y_axis = pg.AxisItem("left", linkView=self.box, maxTickLength=3)
        grid = pg.GraphicsLayout()
        grid.setContentsMargins(0, 5, 12, 0)
        grid.setSpacing(0)
        for item, place in (self.y_axis, (0, 0)), (self.box, (0, 1)), (self.x_axis, (1, 1)):
            grid.addItem(item, *place)
        self.setCentralItem(grid)
        for axis, title in (self.x_axis, x_title), (self.y_axis, y_title):
            axis.enableAutoSIPrefix(False)
            axis.setStyle(tickFont=small_font(self), maxTickLevel=0, hideOverlappingLabels=False)
            axis.setLabel(title, **{"font-size": f"{SMALL_PX}px"})
        self.x_axis.setHeight(32 if x_title else 18)
        self.y_axis.setWidth(50)
        self.setAntialiasing(True)
        self.setCacheMode(self.CacheModeFlag.CacheNone)  # or the old theme's background would stay
        self.setMinimumHeight(height)
        self.setToolTip(tooltip(tip))
        self.setStyleSheet("QGraphicsView { border: none; padding: 0; }")

    def add(self, item: pg.GraphicsObject) -> pg.GraphicsObject:
        self.box.addItem(item, ignoreBounds=True)
        return item

    def recolour(self, ink: QColor) -> None:
        """Redraw in the theme's text colour, `ink`. Called on showing, and on a theme change."""
        for axis in self.x_axis, self.y_axis:
            axis.setPen(faded(ink, 0.5))
            axis.setTextPen(ink)

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.Show) and self.isVisible():
            self.recolour(ink_of(self))
        return super().event(event)

    def sizeHint(self) -> QSize:
        return QSize(100, self.minimumHeight())

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()
