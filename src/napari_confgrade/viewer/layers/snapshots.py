"""Image layers that are no slides of ours, as a whole-image model can grade them."""

import math
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from qtpy.QtCore import QTimer

from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import LAST_LEVEL_PX, Slide
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.layers.slides import SlideLayers

_LONGEST_PX = 4096


class Snapshots:
    """Copies a layer's plane into a temporary file, so that it is graded as any file is."""

    def __init__(
        self, viewer: Any, session: Session, slides: SlideController, slide_layers: SlideLayers
    ) -> None:
        self._viewer, self._session = viewer, session
        self._slides, self._slide_layers = slides, slide_layers
        self.layer: Any = None
        self._view: tuple[Any, ...] = ()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        layers = viewer.layers
        self._watched = layers.selection.events.active, layers.events, viewer.dims.events.point
        # Once napari is done: while it adds a layer, the old one is still selected.
        self._look_soon = QTimer(singleShot=True, timeout=self._follow)
        for signal in self._watched:
            signal.connect(self._changed)
        session.events.model.connect(self._follow)
        slides.left.connect(self._discard)

    def grade(self) -> bool:
        """Grade the image on screen. False if that is a slide, or the model takes only slides."""
        self._follow()
        if self.layer is not None:  # copied again, since pixels can change without an event
            self._open(self.layer, grade=True)
        return self.layer is not None

    def _follow(self) -> None:
        model, layer = self._session.model, self._slide_layers.picture()
        following = self.layer is not None
        if not (model and model.info.whole_image) or layer is None:
            if following:
                self._slides.adopt(None)
            return
        is_copied = layer is self.layer and self._view == self._view_of(layer)
        if not is_copied and (following or not self._slides.opening):
            self._open(layer, grade=False)

    def _open(self, layer: Any, *, grade: bool) -> None:
        self._slides.open_picture(layer.name, self._reader(layer), grade=grade)
        self._slide_layers.release()
        self.layer, self._view = layer, self._view_of(layer)

    def _reader(self, layer: Any) -> Callable[[], Slide]:
        """A call that copies the plane now on screen, on any thread."""
        self._folder = self._folder or tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        path = Path(self._folder.name) / f"{uuid.uuid4().hex}.png"
        levels = list(layer.data) if layer.multiscale else [layer.data]
        place, limits, name = self._place(layer), layer.contrast_limits, layer.name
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
            Image.fromarray(pixels).save(path, compress_level=0)
            slide = open_slide(path)
            slide.name = name
            return slide

        return read

    def _changed(self, _: object) -> None:
        self._look_soon.start()

    def _view_of(self, layer: Any) -> tuple[Any, ...]:
        return id(layer.data), tuple(layer.contrast_limits), self._place(layer)

    def _place(self, layer: Any) -> list[float | None]:
        """How far along each axis of a stack the sliders stand; None for the two on screen."""
        dims = self._viewer.dims
        shown = [axis - dims.ndim + layer.ndim for axis in dims.displayed[-2:]]
        if min(shown) < 0:
            shown = [layer.ndim - 2, layer.ndim - 1]
        point = layer.world_to_data(dims.point)
        return [
            None if axis in shown else (np.clip(np.rint(at), 0, size - 1) + 0.5) / size
            for axis, (at, size) in enumerate(zip(point, layer.level_shapes[0], strict=False))
        ]

    def _discard(self, slide: Slide | None) -> None:
        """Close and delete a copy. Other slides are left alone."""
        self.layer = None
        if slide and self._folder and Path(slide.source).parent == Path(self._folder.name):
            slide.close()
            Path(slide.source).unlink(missing_ok=True)

    def close(self) -> None:
        for signal in self._watched:
            signal.disconnect(self._changed)
        self._look_soon.stop()
        if self._folder:
            self._folder.cleanup()


def _eight_bits(pixels: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Ordinary pixels stay as they are, whatever the sliders say. Others are taken as shown."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = limits
    scaled = np.nan_to_num((pixels.astype(float) - low) / (high - low)).clip(0, 1)
    return (255 * scaled).round().astype(np.uint8)
