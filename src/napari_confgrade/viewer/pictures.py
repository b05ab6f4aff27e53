"""Image layers that are no slides of ours, as a whole-image model can grade them."""

import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from PIL import Image

from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import LAST_LEVEL_PX, Slide
from napari_confgrade.viewer.reader import SLIDE_KEY
from napari_confgrade.viewer.writer import SESSION_KEY

_LONGEST_PX = 4096


def is_picture(layer: Any) -> bool:
    ours = SLIDE_KEY, SESSION_KEY
    return isinstance(layer, ImageLayer) and not any(key in layer.metadata for key in ours)


class Camera:
    """Copies a layer's plane into a temporary file, so that it is graded as any file is."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def aim(self, layer: Any) -> Callable[[], Slide]:
        """Note the plane on screen. The call that is returned reads it, on any thread."""
        self._folder = self._folder or tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        path = Path(self._folder.name) / f"{uuid.uuid4().hex}.png"
        levels = list(layer.data) if layer.multiscale else [layer.data]
        place, limits, name = self.place(layer), layer.contrast_limits, layer.name
        shown = [axis for axis, share in enumerate(place) if share is None]
        large = [each for each in levels if max(each.shape[a] for a in shown) >= LAST_LEVEL_PX]
        level = (large or levels[:1])[-1]
        step = -(-max(level.shape[axis] for axis in shown) // _LONGEST_PX)
        plane = tuple(
            slice(None, None, step) if share is None else int(share * size)
            for share, size in zip(place, level.shape, strict=False)
        )

        def shoot() -> Slide:
            Image.fromarray(_eight_bits(np.asarray(level[plane]), limits)).save(
                path, compress_level=0
            )
            slide = open_slide(path)
            slide.name = name
            return slide

        return shoot

    def place(self, layer: Any) -> list[float | None]:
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

    def discard(self, slide: Slide | None) -> None:
        """Close and delete a copy. Other slides are left alone."""
        if slide and self._folder and Path(slide.source).parent == Path(self._folder.name):
            slide.close()
            Path(slide.source).unlink(missing_ok=True)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


def _eight_bits(pixels: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Ordinary pixels stay as they are, whatever the sliders say. Others are taken as shown."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = limits
    scaled = np.nan_to_num((pixels.astype(float) - low) / (high - low)).clip(0, 1)
    return (255 * scaled).round().astype(np.uint8)
