"""Where the docks go in napari's window: tabs on either side of the slide."""

from typing import Any

from qtpy.QtCore import QByteArray, Qt
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QTabBar, QTabWidget, QWidget

PLUGIN = "napari-confgrade"
LEFT, RIGHT = Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea
OURS = "confgrade: "  # prefix of our docks' object names, by which a saved layout finds them


def frames_in(window: QMainWindow) -> dict[str, QDockWidget]:
    """The QDockWidget around each of this plugin's open docks, by the title on its tab."""
    return {
        frame.objectName().removeprefix(OURS): frame
        for frame in window.findChildren(QDockWidget)
        if frame.objectName().startswith(OURS) and frame.widget() is not None
    }


def join_tabs(frame: QDockWidget, title: str, side: Qt.DockWidgetArea) -> None:
    """Make a dock a tab on one side of the window. napari would stack docks, each too short to use.

    On the left, napari's own panels become tabs too.
    """
    window: QMainWindow = frame.parent()
    window.setTabPosition(LEFT | RIGHT, QTabWidget.TabPosition.North)
    candidates = window.findChildren(QDockWidget) if side == LEFT else frames_in(window).values()
    others = [
        other
        for other in candidates
        if other is not frame and window.dockWidgetArea(other) == side and not other.isFloating()
    ]
    frame.setObjectName(OURS + title)
    frame.setWindowTitle(title)
    window.addDockWidget(side, frame)
    ours = [other for other in others if other.objectName().startswith(OURS)]
    if ours:
        window.tabifyDockWidget(ours[0], frame)
    for other in others:
        if other not in ours:
            # napari's layer controls would otherwise widen every tab, and narrow the canvas.
            other.widget().setMinimumWidth(frame.widget().minimumWidth())
            window.addDockWidget(side, other)
            window.tabifyDockWidget(frame, other)
    bring_forward(frame)
    if not ours:
        window.resizeDocks([frame], [frame.widget().minimumWidth()], Qt.Orientation.Horizontal)


def bring_forward(frame: QDockWidget) -> None:
    frame.show()
    window = frame.parent()
    window.layout().activate()  # a tab can be raised only once it is laid out
    for tabs in window.findChildren(QTabBar):
        tabs.setDrawBase(False)  # the base is a white line, even in the dark theme
    frame.raise_()


def put_under_slide(window: QMainWindow, bar: QWidget) -> None:
    """Dock a bar under the canvas, in a frame that cannot be closed, moved or covered."""
    frame = QDockWidget(window)
    frame.setObjectName("confgrade bar")
    frame.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
    frame.setTitleBarWidget(QWidget())
    frame.toggleViewAction().setVisible(False)
    frame.setWidget(bar)
    window.setCorner(Qt.Corner.BottomLeftCorner, LEFT)
    window.setCorner(Qt.Corner.BottomRightCorner, RIGHT)
    window.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, frame)
    frame.show()


def open_dock(viewer: Any, window: QMainWindow, name: str) -> QDockWidget:
    """Open the dock with this manifest name, unless it is open, and return its QDockWidget."""
    if name not in frames_in(window):
        viewer.window.add_plugin_dock_widget(PLUGIN, name)[1].place()
    return frames_in(window)[name]


def fill_screen(window: QMainWindow) -> None:
    if not (window.isMaximized() or window.isFullScreen()):
        screen = window.screen().availableGeometry()
        border = window.frameGeometry().size() - window.size()
        window.resize(screen.size() - border)
        window.move(screen.topLeft())
        QApplication.sendPostedEvents(window)


def layout_of(window: QMainWindow) -> str:
    return bytes(window.saveState().toBase64()).decode()


def restore_layout(window: QMainWindow, layout: str) -> None:
    """Apply a saved layout, and show any of our docks that it hides."""
    window.restoreState(QByteArray.fromBase64(layout.encode()))
    for frame in frames_in(window).values():
        frame.show()
