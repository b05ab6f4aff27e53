import gc

import pytest
from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtWidgets import QApplication

from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.viewer.docks import base

PATIENCE_MS = 90_000


@pytest.fixture
def viewer(make_napari_viewer):
    gc.collect()
    gc.freeze()  # or napari goes through all of torch whenever a layer is removed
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
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture(scope="session")
def biopsies(tmp_path_factory):
    """Four small synthetic slides, from benign to carcinoma. Copy them before changing them."""
    folder = tmp_path_factory.mktemp("biopsies")
    for name, severity in zip("abcd", (0.3, 1.5, 2.5, 3.6), strict=True):
        options = {"size_um": (2400, 1100), "mpp": 1.0, "fragments": 2}
        write_slide(folder / f"{name}.tif", severity=severity, seed=9, **options)
    return folder


@pytest.fixture
def settle(qtbot):
    """Waits until a dock's desk and worklist have nothing left to do."""

    def wait(dock):
        qtbot.waitUntil(lambda: not (dock.desk.busy or dock.review.busy), timeout=PATIENCE_MS)

    return wait


@pytest.fixture
def press(qtbot, viewer):
    """Types keys into the viewer's window, as a keyboard does."""

    def type_keys(dock, keys):
        window = dock.window()
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)
        for key in keys:
            qtbot.keyClick(QApplication.focusWidget() or window, key)

    return type_keys
