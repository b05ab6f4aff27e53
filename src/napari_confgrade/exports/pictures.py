"""The pictures in reports: heat maps and tiles. The glass slide's paper label is never shown."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from PIL import Image

from napari_confgrade.errors import SlideError
from napari_confgrade.exports.parts import leading_maps
from napari_confgrade.results.maps import MapKind
from napari_confgrade.results.painting import FILL, MapPainter
from napari_confgrade.results.result import Result
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles, Tiling
from napari_confgrade.slides.tissue import Tissue, find_tissue

OVERVIEW_PX = 1000
TILE_PX = 224
_MAP_ALPHA = 200

Frame = tuple[float, float, float, float]
"""Left, top, width and height, in level-0 pixels."""


@contextmanager
def graded_slide(result: Result) -> Iterator[tuple[Slide | None, Image.Image | None, str]]:
    """Open the file that was graded, and yield it with its overview and "".

    If it is missing, changed or damaged, yield None, the stored thumbnail and the reason.
    """
    with ExitStack() as stack:
        usable, overview, lack = None, None, "The slide file was not available"
        with suppress(SlideError):
            slide = stack.enter_context(open_slide(result.provenance.path))
            lack = "Part of the slide file could not be read"
            if is_other_file(slide.fingerprint, result.provenance.fingerprint):
                lack = "The slide file has changed since it was graded"
            else:
                overview = Image.fromarray(slide.thumbnail(OVERVIEW_PX))
                usable, lack = slide, ""
        if not usable:
            with suppress(OSError):
                overview = Image.open(io.BytesIO(result.thumbnail)).convert("RGB")
        yield usable, overview, lack


def draw_maps(
    result: Result, slide: Slide | None, overview: Image.Image | None
) -> tuple[list[tuple[MapKind, Image.Image]], Frame | None]:
    """The leading heat maps, over the slide or else a plain background, and the area they span."""
    tiles = result.maps.tiles
    frame: Frame | None = (0, 0, slide.width, slide.height) if slide else None
    if not tiles:
        return [], frame
    if not (overview and frame):
        overview, frame = _blank_around(tiles)
    painter = MapPainter.of(tiles, tissue=_tissue_of(result, slide) if slide else None)
    background = overview.convert("L").convert("RGBA")
    left, top = (np.array(frame[:2]) - painter.fine.corner) / painter.fine.step
    extent = left, top, left + frame[2] / painter.fine.step, top + frame[3] / painter.fine.step
    maps = []
    for kind in leading_maps(result):
        picture = painter.paint(kind, result.maps, result.policy.temperature, smooth=True)
        picture[picture[..., 3] == FILL, 3] = _MAP_ALPHA
        layer = Image.fromarray(picture).transform(
            background.size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
        )
        maps.append((kind, Image.alpha_composite(background, layer)))
    return maps, frame


def _blank_around(tiles: Tiles) -> tuple[Image.Image, Frame]:
    """A plain background around the tiles, for a missing slide, and the frame that it spans."""
    left, top = tiles.xy.min(axis=0) - tiles.size / 2
    width, height = np.ptp(tiles.xy, axis=0) + 2 * tiles.size
    across, down = (math.ceil(OVERVIEW_PX * side / max(width, height)) for side in (width, height))
    return Image.new("RGB", (across, down), "whitesmoke"), (left, top, width, height)


def _tissue_of(result: Result, slide: Slide) -> Tissue | None:
    """Detect the slide's tissue again, to clip its maps to. None if that fails."""
    size, sensitivity = result.provenance.pixel_size, result.provenance.settings.sensitivity
    if size:
        with suppress(SlideError):
            sensitivity = Tiling().sensitivity if sensitivity is None else sensitivity
            return find_tissue(slide, size.mpp, sensitivity=sensitivity)
    return None


def draw_tile(slide: Slide, tiles: Tiles, tile: int) -> Image.Image:
    """One tile in sRGB. Raises SlideError if it cannot be read."""
    level = slide.level_for(tiles.size / TILE_PX)
    downsample = slide.levels[level].downsample
    x, y = (tiles.xy[tile] / downsample).round()
    side = max(round(tiles.size / downsample), 1)
    pixels = slide.read(level, x, y, side, side, icc=True)
    return Image.fromarray(pixels).resize((TILE_PX, TILE_PX))
