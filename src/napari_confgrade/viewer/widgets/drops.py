"""Slides that are dropped on the canvas while a dock is open."""

from collections.abc import Callable

from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QMainWindow, QWidget

from napari_confgrade.slides.opening import looks_like_slide


class Drops(QObject):
    """Takes a single slide itself.

    napari would ask which reader to use, and its own reads a slide whole.
    """

    def __init__(self, dock: QWidget, open_slide: Callable[[str], object]) -> None:
        super().__init__(dock)
        self._dock, self._open = dock, open_slide
        dock.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show and isinstance(self._dock.window(), QMainWindow):
            for part in self._dock.window().centralWidget().findChildren(QWidget):
                if part.acceptDrops():
                    part.installEventFilter(self)
        elif event.type() == QEvent.Type.Drop:
            paths = [url.toLocalFile() for url in event.mimeData().urls()]
            if len(paths) == 1 and paths[0] and looks_like_slide(paths[0]):
                self._open(paths[0])
                return True
        return False
