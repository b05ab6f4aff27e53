"""Opening napari with the docks in their places."""

import gc
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QTabBar, QTabWidget

from napari_confgrade.files import atomic
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.slides.opening import looks_like_slide
from napari_confgrade.viewer.widgets.dock import PLUGIN, WIDTH, Dock

WINDOW_PX = 1600, 950
_LARGE_IMPORT = 100  # modules
_GRACE_SECONDS = 3


def launch(
    paths: Sequence[str],
    model: ModelFolder | None,
    *,
    out: Path | None = None,
    features: Path | None = None,
    blind: bool = False,
    reviewer: str | None = None,
    screenshot: Path | None = None,
) -> None:
    """Show one slide, or a worklist of several, until the window closes and the process ends."""
    viewer = napari.Viewer(title="ConfGrade")
    single = len(paths) == 1 and (not Path(paths[0]).is_dir() or looks_like_slide(paths[0]))
    listed = bool(out or blind) or not single
    dock = arrange(viewer, worklist=listed)
    workspace = dock.workspace
    hasten_layer_removal(viewer)
    workspace.session.features = features
    workspace.worklist.set_reviewer(reviewer or workspace.session.reviewer)
    workspace.worklist.set_blind(blind)
    if model:
        workspace.grading.use_model(model)
    if paths and listed:
        workspace.worklist.open(paths, out)
    elif paths:
        workspace.slides.open(paths[0], grade=True)
    if not screenshot:
        napari.run()
        _exit_soon()
        return
    while workspace.busy:
        QTest.qWait(50)
    QTest.qWait(1000)  # for the thumbnails and the last redraw
    with atomic(screenshot) as draft:
        if not dock.window().grab().save(str(draft), "PNG"):
            raise OSError("the picture was refused")
    viewer.close()


def arrange(viewer: Any, *, worklist: bool) -> Dock:
    """The worklist on the left, and the docks about the open slide as tabs on the right."""
    names = ["Grade", "Confidence", "Thresholds", "Train", "My lab"]
    names += ["Worklist"] if worklist else []
    frames = {name: viewer.window.add_plugin_dock_widget(PLUGIN, name)[0] for name in names}
    grade = frames["Grade"]
    window: QMainWindow = grade.parent()
    window.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
    left = Qt.DockWidgetArea.LeftDockWidgetArea
    own = [
        frame
        for frame in window.findChildren(QDockWidget)
        if frame not in frames.values() and window.dockWidgetArea(frame) == left
    ]
    for name, frame in frames.items():
        frame.setWindowTitle(name)
        if name == "Worklist":
            window.addDockWidget(left, frame)
            for other in own:
                window.tabifyDockWidget(frame, other)
        elif frame is not grade:
            window.tabifyDockWidget(grade, frame)
    screen = window.screen().availableGeometry()
    viewer.window.set_geometry(
        screen.left(), screen.top(), *map(min, WINDOW_PX, (screen.width(), screen.height()))
    )
    QApplication.processEvents()  # tabs can be raised only once they are laid out
    for tabs in window.findChildren(QTabBar):
        tabs.setDrawBase(False)  # a white line, whatever the theme
    for frame in filter(None, [grade, frames.get("Worklist")]):
        frame.raise_()
        window.resizeDocks([frame], [WIDTH], Qt.Orientation.Horizontal)
    return grade.inner_widget()


def _exit_soon() -> None:
    """Jobs stop at their next step, but Python would wait out a download or a long import.

    Nothing is lost without them, since every write is atomic.
    """
    sys.stdout.flush()
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def hasten_layer_removal(viewer: Any) -> None:
    """napari collects garbage at each removal, which takes long among the libraries' objects.

    So whatever is alive after a large import is exempted. That holds for the whole process, and
    is therefore not done in a napari that somebody else started.
    """
    modules = 0

    def freeze(_: object) -> None:
        nonlocal modules
        if len(sys.modules) > modules + _LARGE_IMPORT:
            modules = len(sys.modules)
            gc.freeze()

    viewer.layers.events.removing.connect(freeze)
