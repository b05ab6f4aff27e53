"""What every dock has: the viewer's one workspace, and a column that scrolls."""

from collections.abc import Callable
from typing import Any

from psygnal import SignalInstance
from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtWidgets import QFrame, QMainWindow, QScrollArea, QWidget

from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.widgets import placing
from napari_confgrade.viewer.widgets.basic import stack
from napari_confgrade.viewer.workspace import Workspace

PLUGIN = placing.PLUGIN
WIDTH, NARROW = 340, 300


class Dock(QScrollArea):
    side, narrowest = placing.RIGHT, WIDTH
    tab = ""  # its title, unless that is its name in the manifest

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.join(napari_viewer)
        self.session = workspace.session
        self.destroyed.connect(lambda *_: workspace.leave())

        self.setWidget(QWidget())
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(self.narrowest)
        self._is_placed = False
        QTimer(self, singleShot=True, timeout=self.place).start()  # once napari has framed it

    def place(self) -> None:
        """Join the tabs; or, if such a dock is among them, bring that one forward and close."""
        frame = self.parent()
        if self._is_placed or not (frame and isinstance(window := frame.parent(), QMainWindow)):
            return
        self._is_placed = True
        title = self.tab or frame.windowTitle().rpartition(" (")[0] or frame.windowTitle()
        # napari's menu and its API name a dock differently, so neither finds the other's.
        if twin := placing.frames_in(window).get(title):
            self.workspace.viewer.window.remove_dock_widget(frame)
            placing.bring_forward(twin)
        else:
            placing.join_tabs(frame, title, self.side)
            self.placed(window)

    def placed(self, window: QMainWindow) -> None:
        """What a dock adds to the window, besides itself."""

    def bring_forward(self, name: str) -> None:
        """Show the dock with this name on its tab, and open it if need be."""
        if frame := self.parent():
            placing.bring_forward(placing.open_dock(self.workspace.viewer, frame.parent(), name))

    def fill(self, *parts: QWidget, growing: QWidget | None = None, spacing: int = 4) -> None:
        """Lay out the parts from the top down. `growing` takes the spare room."""
        column = stack(*parts, into=self.widget(), spacing=spacing).layout()
        column.setContentsMargins(6, 4, 6, 4)
        column.addStretch(0 if growing else 1)
        if growing:
            column.setStretchFactor(growing, 1)

    def sizeHint(self) -> QSize:
        return QSize(self.narrowest, 640)

    def changeEvent(self, event: QEvent) -> None:
        # napari closes a dock by orphaning it, and its jobs would run on unseen.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.deleteLater()
        super().changeEvent(event)


def listen(owner: QObject, slot: Callable[..., object], *signals: SignalInstance) -> None:
    """Connect a method to signals for as long as the Qt object lives."""
    for signal in signals:
        signal.connect(slot)
        owner.destroyed.connect(lambda *_, signal=signal: signal.disconnect(slot))


def follow(owner: QObject, session: Session, update: Callable[[], object], *fields: str) -> None:
    """Call a method now, and whenever one of the session's fields changes."""
    listen(owner, update, *(session.events[name] for name in fields))
    update()
