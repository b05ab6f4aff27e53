"""Drawing a region with napari's lasso."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QTimer

from napari_confgrade.results.regions import enclosed
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.layers.canvas import OnCanvas, View
from napari_confgrade.viewer.layers.reader import placement

DRAWING = "draw here"
_OPEN = 0.55  # a line is a stroke if its ends are further apart than this share of its length


class DrawingLayer(OnCanvas):
    """A temporary shapes layer for one outline, which is passed on in level-0 pixels."""

    def __init__(self, view: View, grading: GradingController) -> None:
        super().__init__(view)
        self._grading, self.has_drawn = grading, False
        self._done: Callable[[shapely.Geometry], object] = lambda _: None
        self._layer: Any = None
        self._stroke = 0.0
        self.follow(self.close, "slide")

    def open(self, done: Callable[[shapely.Geometry], object], stroke: float = 0) -> None:
        """Let the user draw one outline, and pass it to `done`.

        Given a `stroke` width, a line whose ends lie far apart becomes a band of that width.
        """
        self.close()
        slide, self._done, self._stroke = self.session.slide, done, stroke
        self._layer = self.viewer.add_shapes(
            name=DRAWING,
            ndim=2,
            edge_color="#0050d0",
            face_color="transparent",
            edge_width=max(slide.width, slide.height) / 500 if slide else 1,
            **placement(self.session.mpp),
        )
        self._layer.mode = "add_polygon_lasso"
        self._layer.events.data.connect(self._changed)
        self._grading.expect_shape()

    def close(self) -> None:
        layer, self._layer, self.has_drawn = self._layer, None, False
        if layer is not None and layer in self.viewer.layers:
            self.viewer.layers.remove(layer)

    def _changed(self, event: Any) -> None:
        if event.action == "added":
            QTimer.singleShot(0, self._finish)  # napari's mouse handler still uses the layer

    def _finish(self) -> None:
        layer = self._layer
        if layer is None or not layer.data or len(layer.data[-1]) < 3:
            return
        world = np.array([layer.data_to_world(vertex) for vertex in layer.data[-1]])
        corners = world[:, ::-1] / self.view.mpp + 0.5
        if layer.shape_type[-1] == "ellipse":  # napari keeps its bounding box
            turn = np.linspace(0, 2 * np.pi, 64)[:, None]
            across, down = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
            corners = corners.mean(axis=0) + np.cos(turn) * across + np.sin(turn) * down
        outline = enclosed(shapely.Polygon(corners))  # a lasso may cross itself
        line = shapely.LineString(corners)
        is_open = np.hypot(*(corners[0] - corners[-1])) > _OPEN * line.length
        if self._stroke and is_open and layer.shape_type[-1] != "rectangle":
            outline = line.buffer(self._stroke / 2, quad_segs=4)
        self.close()
        if not outline.is_empty:
            self.has_drawn = True  # on this slide
            self._done(outline)
