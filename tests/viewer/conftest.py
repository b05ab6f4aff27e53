import pytest
from qtpy.QtCore import QCoreApplication, QEvent

from napari_confgrade.viewer.docks import base


@pytest.fixture
def viewer(make_napari_viewer):
    viewer = make_napari_viewer(show=True)
    yield viewer
    for widget in list(viewer.window.dock_widgets.values()):
        close_dock(viewer, widget)
    assert not base._SHARED, "a desk outlived its docks"


@pytest.fixture
def dock(viewer):
    """Opens a dock by its name in the manifest."""
    return lambda name: viewer.window.add_plugin_dock_widget("napari-confgrade", name)[1]


def close_dock(viewer, widget):
    viewer.window.remove_dock_widget(widget)
    widget.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
