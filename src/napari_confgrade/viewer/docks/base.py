"""What every dock has: the viewer's one desk, and a column that scrolls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from psygnal import SignalInstance
from qtpy.QtCore import QEvent, QObject, QSize, Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QVBoxLayout, QWidget

from napari_confgrade.viewer.desk import Desk
from napari_confgrade.viewer.reviewing import Review
from napari_confgrade.viewer.session import Session

WIDTH = 340


@dataclass
class _Shared:
    desk: Desk
    review: Review
    docks: int = 0


_SHARED: dict[int, _Shared] = {}


class Dock(QScrollArea):
    """The desk is made with a viewer's first dock, and its work stops with the last."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)  # each dock gets a new proxy
        if id(viewer) not in _SHARED:
            desk = Desk(viewer)
            _SHARED[id(viewer)] = _Shared(desk, Review(desk))
        shared = _SHARED[id(viewer)]
        shared.docks += 1
        self.destroyed.connect(partial(_release, id(viewer)))
        self.desk, self.review, self.session = shared.desk, shared.review, shared.desk.session

        self.setWidget(QWidget())
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(WIDTH)
        self.column = QVBoxLayout(self.widget())
        self.column.setContentsMargins(6, 4, 6, 4)
        self.column.setSpacing(4)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH, 640)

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


def _release(key: int, *_: object) -> None:
    shared = _SHARED[key]
    shared.docks -= 1
    if not shared.docks:
        del _SHARED[key]
        shared.review.close()
        shared.desk.close()
