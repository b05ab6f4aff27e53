"""The slide layers of a viewer, and which of them is the open slide."""

from collections.abc import Callable
from typing import Any

from napari.layers import Layer

from napari_confgrade.slides.slide import Slide
from napari_confgrade.viewer.reader import SLIDE_KEY, placement, show_scale_bar, slide_layer
from napari_confgrade.viewer.snapshots import is_picture


class Stage:
    """The slide that was added or selected last is the open one, and the others are hidden.

    Slides all start at the origin, so one slide's maps would otherwise lie on another.
    """

    def __init__(self, viewer: Any, changed: Callable[[Slide | None], object]) -> None:
        self._viewer, self._changed = viewer, changed
        self.layer: Any = None
        self._connections = [
            (viewer.layers.events.inserted, self._chosen),
            (viewer.layers.selection.events.active, self._chosen),
            (viewer.layers.events.removed, self._removed),
        ]
        for signal, slot in self._connections:
            signal.connect(slot, position="last")

    def adopt(self) -> None:
        """Take up a slide that was in the viewer before any dock."""
        if layers := self._slide_layers():
            self._activate(layers[-1])

    def show(self, slide: Slide | None) -> None:
        """Put a slide, or none, in place of the open one."""
        old, self.layer = self.layer, None
        layers = self._viewer.layers
        place = len(layers) if old is None else layers.index(old)
        if old is not None:
            layers.remove(old)
        if slide:
            layers.insert(place, Layer.create(*slide_layer(slide)))
            self.fit()

    def picture(self) -> Any:
        """The selected image layer if it is no slide; with no slide open, the top visible one."""
        layers = self._viewer.layers
        if is_picture(layers.selection.active):
            return layers.selection.active
        visible = [layer for layer in layers if is_picture(layer) and layer.visible]
        return visible[-1] if visible and self.layer is None else None

    def release(self) -> None:
        """Hide the open slide, which gives way to a picture. Selecting it opens it again."""
        if self.layer is not None:
            self.layer.visible, self.layer = False, None

    def set_pixel_size(self, mpp: float | None) -> None:
        where = placement(mpp)
        if self.layer is not None and tuple(self.layer.scale) != where["scale"]:
            self.layer.scale = where["scale"]
            self.fit()
        if self.layer is not None:
            self.layer.units = where["units"]

    def fit(self) -> None:
        if self.layer is not None:
            alone = self._viewer.dims.ndim == 2  # beside a stack, napari cannot fit to one layer
            self._viewer.fit_to_view(layers=[self.layer] if alone else None)

    def close(self) -> None:
        for signal, slot in self._connections:
            signal.disconnect(slot)

    def _slide_layers(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if SLIDE_KEY in layer.metadata]

    def _chosen(self, event: Any) -> None:
        layer = event.value
        if layer is not None and layer is not self.layer and layer in self._slide_layers():
            self._activate(layer)

    def _activate(self, layer: Any) -> None:
        self.layer = layer
        for other in self._slide_layers():
            other.visible = other is layer
        show_scale_bar(self._viewer)
        self._changed(layer.metadata[SLIDE_KEY])

    def _removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self._changed(None)
        slide = event.value.metadata.get(SLIDE_KEY)
        if slide and all(layer.metadata[SLIDE_KEY] is not slide for layer in self._slide_layers()):
            slide.close()
