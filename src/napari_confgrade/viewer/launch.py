"""Opening napari with the docks in their places."""

import gc
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
from qtpy.QtTest import QTest

from napari_confgrade.files import atomic
from napari_confgrade.lab.worklist import is_table
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.slides.opening import looks_like_slide
from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.widgets.placing import PLUGIN, frames_in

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
    """Open napari on one slide or a worklist, and run until its window closes.

    With a `screenshot` path, wait for the grading, save a picture of the window and return.
    """
    viewer = napari.Viewer(title="ConfGrade")
    single = (
        len(paths) == 1
        and not is_table(paths)
        and (not Path(paths[0]).is_dir() or looks_like_slide(paths[0]))
    )
    listed = bool(out or blind) or not single
    dock = arrange(viewer, worklist=listed and bool(paths))
    workspace = dock.workspace
    hasten_layer_removal(viewer)
    workspace.session.features = features or workspace.session.features
    if reviewer:
        workspace.worklist.set_reviewer(reviewer)
    workspace.worklist.set_blind(blind)
    if model:
        workspace.grading.use_model(model)
    if paths and listed:
        workspace.worklist.open(paths, out)
    elif paths:
        workspace.slides.open(paths[0], grade=True)
    elif model:
        workspace.grading.prepare()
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
    """Open all the docks, with the Worklist in front if asked, and return the Grade dock."""
    start = viewer.window.add_plugin_dock_widget(PLUGIN, "Review workspace")[1]
    start.place()
    if worklist:
        start.bring_forward("Worklist")
    return frames_in(start.window())["Grade"].widget()


def _exit_soon() -> None:
    """End the process in a few seconds, even if a worker is stuck in a download or an import.

    Nothing is lost, since every write is atomic.
    """
    sys.stdout.flush()
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def hasten_layer_removal(viewer: Any) -> None:
    """Speed up the garbage collection that napari runs whenever it removes a layer.

    After a large import, such as torch's, `gc.freeze` exempts all live objects from collection.
    That affects the whole process, so it is done only in a napari that we started.
    """
    modules = 0

    def freeze(_: object) -> None:
        nonlocal modules
        if len(sys.modules) > modules + _LARGE_IMPORT:
            modules = len(sys.modules)
            gc.freeze()

    viewer.layers.events.removing.connect(freeze)
