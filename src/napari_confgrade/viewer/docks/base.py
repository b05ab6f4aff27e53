"""Base classes of the docks and their panels, a job's progress panel, and key shortcuts."""

from collections.abc import Callable
from typing import Any

from napari.layers import Image
from psygnal import SignalInstance
from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QFrame, QMainWindow, QProgressBar, QScrollArea, QShortcut, QWidget

from napari_confgrade.progress import Pace
from napari_confgrade.viewer.controllers.workers import Task
from napari_confgrade.viewer.widgets import placing
from napari_confgrade.viewer.widgets.controls import button, row, stack
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.text import SMALL, Alert, Text
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import listed

_MOST_NOTICES = 8
WIDTH, NARROW = 340, 300


class _Member:
    """Mixin that gives a dock or panel the workspace, a worker, and signals that end with it."""

    destroyed: Any

    def join(self, workspace: Workspace) -> None:
        self.workspace, self.session = workspace, workspace.session
        self.worker = workspace.loop.worker(self)

    def listen(self, slot: Callable[..., object], *signals: SignalInstance) -> None:
        """Connect a method to signals for as long as this widget lives."""
        for signal in signals:
            signal.connect(slot)
            self.destroyed.connect(lambda *_, signal=signal: signal.disconnect(slot))

    def follow(self, update: Callable[[], object], *fields: str) -> None:
        """Call a method now, and whenever one of the session's fields changes."""
        self.listen(update, *(self.session.events[name] for name in fields))
        update()


class Panel(QWidget, _Member):
    """A part of a dock. Its worker's job and its connections end when it is closed."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.join(workspace)


class Dock(QScrollArea, _Member):
    """Base of the docks: a scrolling column that shares the viewer's workspace, shown as a tab."""

    side, narrowest = placing.RIGHT, WIDTH
    tab = ""  # the tab's title, if it differs from the dock's name in the manifest

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        workspace = Workspace.join(napari_viewer)
        self.join(workspace)
        self.destroyed.connect(lambda *_: workspace.leave())

        self.setWidget(QWidget())
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(self.narrowest)
        self._is_placed = False
        QTimer(self, singleShot=True, timeout=self.place).start()  # once napari has framed it

    def place(self) -> None:
        """Make this dock a tab. If the same dock is open already, show that one and close this."""
        frame = self.parent()
        window = frame.parent() if frame else None
        if self._is_placed or not isinstance(window, QMainWindow):
            return
        self._is_placed = True
        title = self.tab or frame.windowTitle().rsplit(" (", 1)[0]  # without the plugin's name
        # napari's menu and its API name a dock differently, so neither finds the other's.
        if twin := placing.frames_in(window).get(title):
            self.workspace.viewer.window.remove_dock_widget(frame)
            placing.bring_forward(twin)
        else:
            placing.join_tabs(frame, title, self.side)
            self.placed(window)

    def placed(self, window: QMainWindow) -> None:
        """Called once the dock is a tab. Override it to add more to the window."""

    def bring_forward(self, name: str) -> None:
        """Show the dock with this name on its tab, and open it if need be."""
        if frame := self.parent():
            placing.bring_forward(placing.open_dock(self.workspace.viewer, frame.parent(), name))

    def fill(self, *parts: QWidget, growing: QWidget | None = None, spacing: int = 4) -> None:
        """Lay out the widgets from the top down. `growing` takes any spare height."""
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


class TaskPanel(Panel):
    """Shows a task's progress, with a Cancel button, then its warnings and any error.

    The `form` is disabled while the task runs, and reveals any hidden field that an error names.
    """

    def __init__(self, workspace: Workspace, form: Form | None, task: Task | None = None) -> None:
        super().__init__(workspace)
        self.task, self._form, self._pace = task or Task(self.worker), form, Pace()
        self.bar, self.status = QProgressBar(), Text()
        self.message, self.notices = Alert(), Text(style=SMALL)
        tip = "Stop. What is finished is kept for next time."
        self.cancel = button("Cancel", tip, self.task.stop)
        self._running = row(self.bar, self.cancel, stretch=0)
        stack(self._running, self.status, self.message, self.notices, into=self, spacing=4)
        self.listen(self._update, self.task.changed)
        self.hide()

    def _update(self) -> None:
        task, progress = self.task, self.task.progress
        self._running.setVisible(progress is not None)
        said = f"{self._pace.describe(progress)}\n{progress.detail}" if progress else ""
        self.status.setText(said.strip())
        if progress:
            self.bar.setRange(0, progress.total or 1)
            self.bar.setValue(progress.done)
        else:
            self._pace = Pace()
        notices = [f"• {notice.stage}" for notice in task.notices]
        self.notices.setText(listed(notices, most=_MOST_NOTICES, separator="\n"))
        self.message.setText(task.problem)
        if self._form:
            self._form.explain(" ".join([task.problem, *notices]))
            self._form.setEnabled(progress is None)
        self.setVisible(bool(progress or notices or task.problem))


class Keys(QObject):
    """Single-key shortcuts that work anywhere in the window, while their dock is open.

    They are off while a drawing tool is active, since napari then uses the same keys.
    """

    def __init__(self, dock: QWidget, workspace: Workspace) -> None:
        super().__init__(dock)
        self._dock, self._selection = dock, workspace.viewer.layers.selection
        self._actions: dict[str, Any] = {}  # None where the key is left to napari
        self._shortcuts: dict[str, QShortcut] = {}
        activated = self._selection.events.active
        # Not a bound method, whose object napari would look at after Qt has deleted it.
        update = activated.connect(lambda _: self._update())
        self.destroyed.connect(lambda *_: activated.disconnect(update))

    def bind(self, key: str, action: Callable[[], object] | None, *, repeat: bool = False) -> None:
        """Bind a key to an action, or with None leave it to napari. `repeat` fires while held."""
        self._actions[key] = action
        if action and key not in self._shortcuts:
            self._shortcuts[key] = shortcut = QShortcut(QKeySequence(key), self._dock)
            shortcut.setAutoRepeat(repeat)  # a held key must not decide a run of slides
            shortcut.activated.connect(lambda: self._actions[key]())
        self._update()

    def _update(self) -> None:
        active = self._selection.active
        editing = active is not None and not isinstance(active, Image) and active.editable
        for key, shortcut in self._shortcuts.items():
            shortcut.setEnabled(bool(self._actions[key]) and not editing)
