"""The slide layers of a viewer, and which of them is the open slide."""

from typing import Any

from napari.layers import Image, Layer

from napari_confgrade.slides.slide import Slide
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.layers.reader import SLIDE_KEY, placement, show_scale_bar, slide_layer
from napari_confgrade.viewer.layers.writer import SESSION_KEY


class SlideLayers:
    """The slide that was added or selected last is the open one, and the others are hidden.

    Slides all start at the origin, so one slide's maps would otherwise lie on another.
    """

    def __init__(self, viewer: Any, session: Session, slides: SlideController) -> None:
        self._viewer, self._session, self._slides = viewer, session, slides
        self.layer: Any = None
        self._replacing = False
        self._connections = [
            (viewer.layers.events.inserted, self._chosen),
            (viewer.layers.selection.events.active, self._chosen),
            (viewer.layers.events.removed, self._removed),
        ]
        for signal, slot in self._connections:
            signal.connect(slot, position="last")
        slides.opened.connect(self.show)
        session.events.slide.connect(self._follow_pixel_size)
        session.events.settings.connect(self._follow_pixel_size)
        if layers := self._slide_layers():  # they were in the viewer before any dock
            self._activate(layers[-1])

    def show(self, slide: Slide | None, mpp: float | None) -> None:
        """Put a slide, or none, in place of the open one."""
        old, layers = self.layer, self._viewer.layers
        data, options, kind = slide_layer(slide) if slide else (None, {}, "")
        options |= placement(mpp)
        if old is not None and options.get("multiscale") == old.multiscale:
            self._refill(data, options)
            return
        self.layer = Layer.create(data, options, kind) if slide else None
        place = len(layers) if old is None else layers.index(old)
        if old is not None:
            self._replacing = True  # napari selects another layer, which is not the user's choice
            layers.remove(old)
            self._replacing = False
        if slide:
            layers.insert(place, self.layer)
            self._hide_others()
            self.fit()

    def _refill(self, data: Any, options: dict[str, Any]) -> None:
        """Making a layer and removing one take napari far longer than reading a slide does."""
        layer, before = self.layer, self.layer.metadata[SLIDE_KEY]
        layer.metadata, layer.data, layer.name = options["metadata"], data, options["name"]
        if tuple(layer.scale) != options["scale"]:
            layer.scale, layer.translate = options["scale"], options["translate"]
        layer.units = options["units"]
        self.fit()
        if not layer.visible:
            layer.visible = True
        self._viewer.status = ""  # it names the last slide until the pointer moves
        self._close_unless_shown(before)

    def picture(self) -> Any:
        """The selected image layer if it is no slide; with no slide open, the top visible one."""
        layers = self._viewer.layers
        if _is_picture(layers.selection.active):
            return layers.selection.active
        visible = [layer for layer in layers if _is_picture(layer) and layer.visible]
        return visible[-1] if visible and self.layer is None else None

    def release(self) -> None:
        """Hide the open slide, which gives way to a picture. Selecting it opens it again."""
        if self.layer is not None:
            self.layer.visible, self.layer = False, None

    def fit(self) -> None:
        if self.layer is not None:
            alone = self._viewer.dims.ndim == 2  # beside a stack, napari cannot fit to one layer
            self._viewer.fit_to_view(layers=[self.layer] if alone else None)

    def close(self) -> None:
        for signal, slot in self._connections:
            signal.disconnect(slot)

    def _slide_layers(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if SLIDE_KEY in layer.metadata]

    def _follow_pixel_size(self) -> None:
        layer, where = self.layer, placement(self._session.mpp)
        if layer is None or layer.metadata[SLIDE_KEY] is not self._session.slide:
            return
        if tuple(layer.scale) != where["scale"]:
            layer.scale = where["scale"]
            self.fit()
        layer.units = where["units"]

    def _chosen(self, event: Any) -> None:
        layer = event.value
        if not self._replacing and layer is not self.layer and layer in self._slide_layers():
            self._activate(layer)

    def _activate(self, layer: Any) -> None:
        self.layer = layer
        self._hide_others()
        self._slides.adopt(layer.metadata[SLIDE_KEY])

    def _hide_others(self) -> None:
        for layer in self._slide_layers():
            layer.visible = layer is self.layer
        self.layer.help = self._viewer.help = ""  # napari would offer 2, which is a grade here
        show_scale_bar(self._viewer)

    def _removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self._slides.adopt(None)
        self._close_unless_shown(event.value.metadata.get(SLIDE_KEY))

    def _close_unless_shown(self, slide: Slide | None) -> None:
        if slide and all(layer.metadata[SLIDE_KEY] is not slide for layer in self._slide_layers()):
            slide.close()


def _is_picture(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.metadata.keys().isdisjoint([SLIDE_KEY, SESSION_KEY])
