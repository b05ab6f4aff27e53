"""Driving the docks as a user does."""

from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QHelpEvent
from qtpy.QtWidgets import QApplication, QToolTip

from tests.viewer.conftest import PATIENCE_MS


def wait(qtbot, *docks):
    def idle():
        return not any(dock.workspace.busy for dock in docks)

    qtbot.waitUntil(idle, timeout=PATIENCE_MS)


def choose(box, text):
    """Pick the item that starts with `text`, as a click on it does."""
    index = box.findText(text, Qt.MatchFlag.MatchStartsWith)
    assert index >= 0, f"no choice {text}"
    box.setCurrentIndex(index)
    box.activated.emit(index)


def enter(qtbot, field, text):
    field.selectAll()
    qtbot.keyClick(field, Qt.Key.Key_Delete)
    qtbot.keyClicks(field, str(text))
    qtbot.keyClick(field, Qt.Key.Key_Return)


def tip_at(widget, place):
    """The tooltip that resting the pointer there shows."""
    event = QHelpEvent(QEvent.Type.ToolTip, place, widget.mapToGlobal(place))
    QApplication.sendEvent(widget, event)
    text = QToolTip.text()
    QToolTip.hideText()
    return text


def in_view(widget):
    """Whether any of it is on screen. Qt calls a dock visible even behind another tab."""
    return not widget.visibleRegion().isEmpty()


def coloured(dock, name="risk"):
    """How many tiles have colour on a map's layer."""
    painted = dock.workspace.viewer.layers[name].data[..., 3] > 0
    return len(set(dock.workspace.overlays.raster.tile_at[painted]))
