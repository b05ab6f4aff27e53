"""The viewer's slide layers, and grading other image layers with a whole-image model."""

import math
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from napari.layers import Image, Layer

from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import LAST_LEVEL_PX, Slide
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.layers.canvas import OnCanvas, View
from napari_confgrade.viewer.layers.reader import (
    SESSION_KEY,
    SLIDE_KEY,
    move_layer,
    placement,
    show_scale_bar,
    slide_layer,
)

_LONGEST_PX = 4096


class SlideLayers(OnCanvas):
    """Keeps one slide layer visible: the one added or selected last, which is the open slide.

    Slides all start at the origin, so one slide's maps would otherwise lie on another.
    """

    def __init__(self, view: View, slides: SlideController) -> None:
        super().__init__(view)
        self._slides = slides
        self.layer: Any = None
        self._replacing = False
        layers = self.viewer.layers
        choosing = layers.events.inserted, layers.selection.events.active
        self.listen(self._chosen, *choosing, position="last")
        self.listen(self._removed, layers.events.removed, position="last")
        self.listen(self.show, slides.opened)
        self.follow(self._follow_pixel_size, "slide", "settings")
        if earlier := self._slide_layers():  # they were in the viewer before any dock
            self._activate(earlier[-1])

    def show(self, slide: Slide | None, mpp: float | None) -> None:
        """Replace the open slide's layer with this slide, or remove the layer if given None."""
        old, layers = self.layer, self.viewer.layers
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
        """Reuse the layer for another slide, which is far quicker than replacing it."""
        layer, before = self.layer, self.layer.metadata[SLIDE_KEY]
        layer.metadata, layer.data, layer.name = options["metadata"], data, options["name"]
        move_layer(layer, options)
        self.fit()
        if not layer.visible:
            layer.visible = True
        self.viewer.status = ""  # it names the last slide until the pointer moves
        self._close_unless_shown(before)

    def picture(self) -> Any:
        """The non-slide image layer to grade: the selected one, or with no slide the top one."""
        layers = self.viewer.layers
        if _is_picture(layers.selection.active):
            return layers.selection.active
        visible = [layer for layer in layers if _is_picture(layer) and layer.visible]
        return visible[-1] if visible and self.layer is None else None

    def release(self) -> None:
        """Hide the slide's layer and stop tracking it, so that an image layer can be graded."""
        if self.layer is not None:
            self.layer.visible, self.layer = False, None

    def fit(self) -> None:
        if self.layer is not None:
            alone = self.viewer.dims.ndim == 2  # beside a stack, napari cannot fit to one layer
            self.viewer.fit_to_view(layers=[self.layer] if alone else None)

    def _slide_layers(self) -> list[Any]:
        return [layer for layer in self.viewer.layers if SLIDE_KEY in layer.metadata]

    def _follow_pixel_size(self) -> None:
        layer, where = self.layer, placement(self.session.mpp)
        if layer is None or layer.metadata[SLIDE_KEY] is not self.session.slide:
            return
        before = tuple(layer.scale)
        move_layer(layer, where)
        if before != where["scale"]:
            self.fit()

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
        self.layer.help = self.viewer.help = ""  # napari's hint is to press 2, a grade key here
        show_scale_bar(self.viewer)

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


class ImageLayers(OnCanvas):
    """Lets a whole-image model grade any image layer, by copying its plane to a temporary file."""

    def __init__(self, view: View, slides: SlideController, slide_layers: SlideLayers) -> None:
        super().__init__(view)
        self._slides, self._slide_layers = slides, slide_layers
        self.layer: Any = None
        self._plane: tuple[Any, ...] = ()
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        view.loop.on_close(self._folder.cleanup)
        # Wait until napari is done: while it adds a layer, the old one is still selected.
        self._follow_soon = view.loop.timer(self._follow)
        layers, dims = self.viewer.layers, self.viewer.dims
        self.listen(self._changed, layers.selection.events.active, layers.events, dims.events.point)
        self.listen(self._discard, slides.left)
        self.follow(self._follow, "model")

    def grade(self) -> bool:
        """Grade the image layer on screen. False if there is none, or the model needs a slide."""
        self._follow()
        if self.layer is not None:  # copied again, since pixels can change without an event
            self._open(self.layer, grade=True)
        return self.layer is not None

    def _follow(self) -> None:
        layer = self._slide_layers.picture()
        following = self.layer is not None
        if not self.session.whole_image or layer is None:
            if following:
                self._slides.adopt(None)
            return
        is_copied = layer is self.layer and self._plane == self._plane_of(layer)
        if not is_copied and (following or not self._slides.opening):
            self._open(layer, grade=False)

    def _open(self, layer: Any, *, grade: bool) -> None:
        self._slides.open_picture(layer.name, self._reader(layer), grade=grade)
        self._slide_layers.release()
        self.layer, self._plane = layer, self._plane_of(layer)

    def _reader(self, layer: Any) -> Callable[[], Slide]:
        """A job for any thread, which saves the plane now on screen and opens it as a slide."""
        path = Path(self._folder.name) / f"{uuid.uuid4().hex}.png"
        levels = list(layer.data) if layer.multiscale else [layer.data]
        place, limits, name = self._sliders(layer), layer.contrast_limits, layer.name
        shown = [axis for axis, share in enumerate(place) if share is None]
        large = [each for each in levels if max(each.shape[a] for a in shown) >= LAST_LEVEL_PX]
        level = (large or levels[:1])[-1]
        step = math.ceil(max(level.shape[axis] for axis in shown) / _LONGEST_PX)
        plane = tuple(
            slice(None, None, step) if share is None else int(share * size)
            for share, size in zip(place, level.shape, strict=False)
        )

        def read() -> Slide:
            pixels = _eight_bits(np.asarray(level[plane]), limits)
            PIL.Image.fromarray(pixels).save(path, compress_level=0)
            slide = open_slide(path)
            slide.name = name
            return slide

        return read

    def _changed(self, _: object) -> None:
        self._follow_soon.start()

    def _plane_of(self, layer: Any) -> tuple[Any, ...]:
        return id(layer.data), tuple(layer.contrast_limits), self._sliders(layer)

    def _sliders(self, layer: Any) -> list[float | None]:
        """Each axis's slider position, from 0 to 1, or None for the two axes on screen."""
        dims = self.viewer.dims
        shown = [axis - dims.ndim + layer.ndim for axis in dims.displayed[-2:]]
        if min(shown) < 0:
            shown = [layer.ndim - 2, layer.ndim - 1]
        point = layer.world_to_data(dims.point)
        return [
            None if axis in shown else (np.clip(np.rint(at), 0, size - 1) + 0.5) / size
            for axis, (at, size) in enumerate(zip(point, layer.level_shapes[0], strict=False))
        ]

    def _discard(self, slide: Slide | None) -> None:
        """Close the slide and delete its file, if it is our temporary copy of an image layer."""
        self.layer = None
        if slide and Path(slide.source).parent == Path(self._folder.name):
            slide.close()
            Path(slide.source).unlink(missing_ok=True)


def _eight_bits(pixels: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Pixels as uint8. Other types are scaled by the layer's contrast limits, as on screen."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = limits
    scaled = np.nan_to_num((pixels.astype(float) - low) / (high - low)).clip(0, 1)
    return (255 * scaled).round().astype(np.uint8)
