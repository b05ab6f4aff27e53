"""Qt is imported late, since the controllers' tests do without it."""

import gc
import shutil
from pathlib import Path

import pytest

from napari_confgrade.demo.synthetic import write_slide

PATIENCE_MS = 90_000


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "viewer" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def napari_window(qapp):
    """One real viewer for each module, since opening one takes longer than most tests do."""
    import napari
    from napari.settings import NapariSettings
    from qtpy.QtTest import QTest

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari.settings._SETTINGS", NapariSettings(config_path=None))
        patch.setattr("napari._qt.threads.status_checker.StatusChecker.start", lambda *_: None)
        viewer = napari.Viewer(show_welcome_screen=False)
        assert QTest.qWaitForWindowExposed(viewer.window.main_menu.window())
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(napari_window, qtbot):
    """The viewer, with no docks and no layers."""
    from napari.settings import get_settings

    from napari_confgrade.viewer.workspace import WORKSPACES

    gc.freeze()  # or napari goes through all of torch whenever a layer is removed
    viewer = napari_window
    yield viewer
    for widget in list(viewer.window.dock_widgets.values()):
        close_dock(viewer, widget)
    assert not WORKSPACES, "a workspace outlived its docks"
    viewer.layers.clear()
    viewer.canvas.overlays.scale_bar.visible = False
    viewer.canvas.overlays.text.text = ""
    get_settings().experimental.async_ = False


@pytest.fixture
def dock(viewer):
    """Opens a dock by its name in the manifest."""
    return lambda name: viewer.window.add_plugin_dock_widget("napari-confgrade", name)[1]


def close_dock(viewer, widget):
    from qtpy.QtCore import QCoreApplication, QEvent

    viewer.window.remove_dock_widget(widget)
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def browser(monkeypatch):
    """The files that were opened in a browser. None starts."""
    opened = []
    monkeypatch.setattr(
        "qtpy.QtGui.QDesktopServices.openUrl", lambda url: opened.append(Path(url.toLocalFile()))
    )
    return opened


@pytest.fixture
def own_model(model, tmp_path):
    shutil.copytree(model.with_name("model.private"), tmp_path / "own.private")
    return shutil.copytree(model, tmp_path / "own")


@pytest.fixture
def settle(qtbot):
    """Waits until a dock's workspace has nothing left to do."""

    def wait(dock):
        qtbot.waitUntil(lambda: not dock.workspace.busy, timeout=PATIENCE_MS)

    return wait


@pytest.fixture
def press(qtbot, viewer):
    """Types keys into the viewer's window, as a keyboard does."""
    from qtpy.QtWidgets import QApplication

    def type_keys(dock, keys):
        window = dock.window()
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)
        for key in keys:
            qtbot.keyClick(QApplication.focusWidget() or window, key)

    return type_keys


@pytest.fixture
def lab_slides(other_lab, tmp_path, monkeypatch):
    """A copy of the other lab's slides, which are encoded once for all tests."""
    monkeypatch.setenv("CONFGRADE_CACHE", str(other_lab.with_name("other lab's cache")))
    return shutil.copytree(other_lab, tmp_path / "slides")


@pytest.fixture(scope="session")
def other_lab(tmp_path_factory):
    """Two folders of small synthetic slides in another stain. Each name ends in its grade."""
    folder = tmp_path_factory.mktemp("other lab")
    options = {"size_um": (1100, 700), "mpp": 2.0, "fragments": 1, "stain": "ihc"}
    for number in range(52):
        path = folder / ("first" if number < 42 else "later") / f"s{number:02}-{number % 4}.tif"
        path.parent.mkdir(exist_ok=True)
        write_slide(path, severity=number % 4 + 0.6, seed=number, **options)
    return folder
