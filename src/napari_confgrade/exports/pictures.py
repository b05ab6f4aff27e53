"""The pictures in reports: heat maps and tiles. A slide's label is never pictured."""

import math
from contextlib import suppress

import numpy as np
from PIL import Image

from napari_confgrade.errors import SlideError
from napari_confgrade.results.maps import MapKind
from napari_confgrade.results.painting import FILL, MapPainter
from napari_confgrade.results.result import Result
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles, Tiling
from napari_confgrade.slides.tissue import Tissue, find_tissue

OVERVIEW_PX = 1000
TILE_PX = 224
_MAP_ALPHA = 200

Frame = tuple[float, float, float, float]
"""Left, top, width and height, in level-0 pixels."""


def blank_around(tiles: Tiles) -> tuple[Image.Image, Frame]:
    """A plain background around the tiles, for a missing slide, and the frame that it spans."""
    left, top = tiles.xy.min(axis=0) - tiles.size / 2
    width, height = np.ptp(tiles.xy, axis=0) + 2 * tiles.size
    across, down = (math.ceil(OVERVIEW_PX * side / max(width, height)) for side in (width, height))
    return Image.new("RGB", (across, down), "whitesmoke"), (left, top, width, height)


def tissue_of(result: Result, slide: Slide) -> Tissue | None:
    """The mask that a result's maps are clipped to, if it can be found."""
    size, sensitivity = result.provenance.pixel_size, result.provenance.settings.sensitivity
    if size and result.maps.tiles:
        with suppress(SlideError):
            sensitivity = Tiling().sensitivity if sensitivity is None else sensitivity
            return find_tissue(slide, size.mpp, sensitivity=sensitivity)
    return None


def draw_map(
    result: Result,
    kind: MapKind,
    background: Image.Image,
    frame: Frame,
    tissue: Tissue | None = None,
) -> Image.Image:
    """A map over a grey copy of the background, which spans `frame`."""
    assert result.maps.tiles is not None
    painter = MapPainter.of(result.maps.tiles, tissue=tissue)
    picture = painter.paint(kind, result.maps, result.policy.temperature, smooth=True)
    picture[picture[..., 3] == FILL, 3] = _MAP_ALPHA
    left, top = (np.array(frame[:2]) - painter.fine.corner) / painter.fine.step
    extent = left, top, left + frame[2] / painter.fine.step, top + frame[3] / painter.fine.step
    layer = Image.fromarray(picture).transform(
        background.size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return Image.alpha_composite(background.convert("L").convert("RGBA"), layer)


def draw_tile(slide: Slide, tiles: Tiles, tile: int) -> Image.Image:
    """One tile in sRGB. Raises SlideError if it cannot be read."""
    level = slide.level_for(tiles.size / TILE_PX)
    downsample = slide.levels[level].downsample
    x, y = (tiles.xy[tile] / downsample).round()
    side = max(round(tiles.size / downsample), 1)
    pixels = slide.read(level, x, y, side, side, icc=True)
    return Image.fromarray(pixels).resize((TILE_PX, TILE_PX))
