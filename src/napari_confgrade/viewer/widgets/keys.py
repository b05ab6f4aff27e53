"""Single keys that work anywhere in the window, for as long as their dock is open."""

from collections.abc import Callable

from qtpy.QtCore import QObject, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QLabel, QShortcut, QWidget

from napari_confgrade.viewer.widgets.basic import pixmap
from napari_confgrade.viewer.workspace import Workspace

MICROSCOPE_KEYS = (
    "Q 2×, W 10×, R 20×, E 40×, F whole slide, J next lesion, H hide maps (or hold G), M ruler, "
    "L label"
)


class Keys(QObject):
    """They rest while a drawing tool is in hand, where napari gives the same keys other jobs."""

    def __init__(self, dock: QWidget, workspace: Workspace) -> None:
        super().__init__(dock)
        self._dock, self._workspace, self._worker = dock, workspace, workspace.loop.worker(self)
        self._actions: dict[str, Callable[[], object]] = {}
        self._shortcuts: dict[str, QShortcut] = {}
        self.label: QLabel | None = None
        selection = workspace.viewer.layers.selection
        # Not a bound method, whose object napari would look at after Qt has deleted it.
        update = selection.events.active.connect(lambda _: self._update())
        self.destroyed.connect(lambda *_: selection.events.active.disconnect(update))

    def bind(self, key: str, action: Callable[[], object] | None) -> None:
        """Give a key its action, or with None hand it back to napari."""
        self._actions.pop(key, None)
        if action:
            self._actions[key] = action
        if action and key not in self._shortcuts:
            self._shortcuts[key] = shortcut = QShortcut(QKeySequence(key), self._dock)
            shortcut.setAutoRepeat(False)  # a held key must not decide a run of slides
            shortcut.activated.connect(lambda: self._actions[key]())
        self._update()

    def add_microscope(self) -> None:
        workspace, session = self._workspace, self._workspace.session
        for key, action in workspace.instruments.keys.items():
            self.bind(key, action)
        self.bind("H", lambda: setattr(session, "overlays", not session.overlays))
        self.bind("L", self._read_label)

    def _update(self) -> None:
        from napari.layers import Image

        active = self._workspace.viewer.layers.selection.active
        editing = active is not None and not isinstance(active, Image) and active.editable
        for key, shortcut in self._shortcuts.items():
            shortcut.setEnabled(key in self._actions and not editing)

    def _read_label(self) -> None:
        session = self._workspace.session
        if not (slide := session.slide):
            return

        def show(pixels: object) -> None:
            if session.slide is not slide:
                return
            if pixels is None:
                session.say(f"The file of {slide.name} holds no picture of its label.")
                return
            # A popup, which the next key or click closes: the label is never a layer.
            self.label = self.label or QLabel(self._dock, Qt.WindowType.Popup)
            fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            self.label.setPixmap(pixmap(pixels).scaled(480, 400, *fit))  # type: ignore[arg-type]
            self.label.adjustSize()
            self.label.move(self._dock.window().geometry().center() - self.label.rect().center())
            self.label.show()

        self._worker.start((slide.label_image), done=show, failed=session.say)
