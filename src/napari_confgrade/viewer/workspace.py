"""What the docks of one napari viewer share: the controllers, tied to its layers and to Qt."""

from typing import Any

from psygnal import Signal

from napari_confgrade.viewer.controllers.app import Controllers
from napari_confgrade.viewer.controllers.preferences import PreferencesController
from napari_confgrade.viewer.layers.canvas import View
from napari_confgrade.viewer.layers.drawing import DrawingLayer
from napari_confgrade.viewer.layers.microscope import Microscope
from napari_confgrade.viewer.layers.overlays import Overlays
from napari_confgrade.viewer.layers.places import Places
from napari_confgrade.viewer.layers.slides import ImageLayers, SlideLayers
from napari_confgrade.viewer.threads import QtLoop

WORKSPACES: dict[int, "Workspace"] = {}


class Workspace(Controllers):
    """The controllers and layers that one viewer's docks share, for as long as any is open."""

    closed = Signal()

    def __init__(self, viewer: Any) -> None:
        self.viewer, self.loop, self._docks = viewer, QtLoop(), 0
        super().__init__(self.loop)
        self.view = view = View(viewer, self.session, self.loop)
        self.overlays = Overlays(view)
        self.layers = SlideLayers(view, self.slides)
        self.microscope = Microscope(self.overlays, self.layers.fit, self.findings)
        self.places = Places(self.overlays.survey, self.slides)
        self.drawing = DrawingLayer(view, self.grading)
        self.images = ImageLayers(view, self.slides, self.layers)
        view.moved.connect(self._note_view)
        self.preferences = PreferencesController(self.worklist)
        self.preferences.saving.connect(self.places.save)

    @classmethod
    def join(cls, viewer: Any) -> "Workspace":
        """The viewer's workspace, made if need be. Each dock that joins must `leave`."""
        viewer = getattr(viewer, "__wrapped__", viewer)  # each dock gets a new proxy
        if id(viewer) not in WORKSPACES:
            WORKSPACES[id(viewer)] = cls(viewer)
        workspace = WORKSPACES[id(viewer)]
        workspace._docks += 1
        return workspace

    def leave(self) -> None:
        self._docks -= 1
        if not self._docks:
            del WORKSPACES[id(self.viewer)]
            self.places.leave()
            self.slides.preload({})
            self.session.progress = self.session.preview = None
            self.loop.close()
            self.closed.emit()

    @property
    def busy(self) -> bool:
        return self.loop.busy or not self.decisions.ready

    def _note_view(self) -> None:
        """Tell the grader which part of the slide is on screen, so that it grades that first."""
        view = self.view
        self.grading.graders.on_screen = view.bounds if view.flat and self.session.slide else None

    def run(self) -> None:
        """Grade the open slide, or the image layer on screen if the model grades whole images."""
        if not self.images.grade():
            self.grading.run()
