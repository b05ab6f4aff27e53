"""Painting a heat map as an RGBA image that covers only graded tissue."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_confgrade.results.maps import MAX_RASTER_PX, SEVERITY, MapKind, Raster, ramp, rasterise
from napari_confgrade.results.result import TileMaps
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.slides.tissue import Tissue

FILL, LINE = 150, 255  # alpha
_FAINTEST = 0.2
_MAX_PIXELS = 700_000
_MOST_TO_A_TILE = 28  # pixels along a tile's side
_FEWEST_FOR_LINES = 6  # with fewer pixels along a tile's side, no borders are drawn
_LEAST_TISSUE = 0.05
_STRIPES_TO_A_TILE, _GAP_FADING = 2, 2


@dataclass(frozen=True, eq=False)
class MapPainter:
    """The canvas for a slide's heat maps: a `coarse` raster of tiles, and a `fine` one to paint."""

    tiles: Tiles
    coarse: Raster
    fine: Raster

    @classmethod
    def of(
        cls, tiles: Tiles, size: tuple[float, float] | None = None, tissue: Tissue | None = None
    ) -> Self:
        """The canvas for these tiles, clipped to the slide's `size` and `tissue` if given."""
        coarse = rasterise(tiles)
        limits = (
            np.sqrt(_MAX_PIXELS / coarse.tile_at.size),
            MAX_RASTER_PX / max(coarse.tile_at.shape),
            _MOST_TO_A_TILE * coarse.step / tiles.size,
        )
        factor = max(int(min(limits)), 1)
        step, tile_at = coarse.step / factor, _repeated(coarse.tile_at, factor)
        if size:
            columns, rows = np.maximum((size - coarse.corner) / step + 1e-6, 1).astype(int)
            tile_at = tile_at[:rows, :columns]
        if tissue:
            tile_at = _on_tissue(Raster(tile_at, coarse.corner, step), tissue, len(tiles))
        return cls(tiles, coarse, Raster(tile_at, coarse.corner, step))

    def paint(
        self, kind: MapKind, maps: TileMaps, temperature: float, *, smooth: bool
    ) -> np.ndarray:
        """One heat map as RGBA on the `fine` raster. Smoothing keeps each tile's central value.

        Tiles that were only screened are striped.
        """
        shares = np.append(kind.shares(maps, temperature), np.nan).astype(np.float32)
        covered = ~np.isnan(shares)[self.fine.tile_at]
        values = _filled(shares[self.coarse.tile_at])
        if not smooth:
            values, areas = self._cropped(_repeated(values, self._factor)), self.fine.tile_at
        elif kind.shows == "grade":
            values = areas = self._smooth_grades(values)
        else:
            values = self._enlarged(values).clip(0, 1)
            areas = values > 0.5
        # Clear pixels have a colour too, or enlarging the picture would give it dark fringes.
        colours = np.pad(ramp(kind.anchors, np.linspace(0, 1, 256)), ((0, 0), (0, 1)))
        picture = colours.take(np.rint(255 * values).astype(np.uint8), axis=0)
        # Where there is little of an amount, its dark colour would only muddy the stain.
        fill = FILL if kind.anchors is SEVERITY else FILL * (_FAINTEST + (1 - _FAINTEST) * values)
        picture[..., 3] = covered * fill
        if maps.screened is not None:
            rows, columns = np.indices(covered.shape, sparse=True)
            is_gap = (rows + columns) * 2 * _STRIPES_TO_A_TILE // self._factor % 2 == 1
            picture[is_gap & maps.screened[self.fine.tile_at], 3] //= _GAP_FADING
        if self.tiles.size / self.fine.step >= _FEWEST_FOR_LINES:
            picture[covered & (_borders(areas) | _borders(covered)), 3] = LINE
        return picture

    @property
    def _factor(self) -> int:
        return round(self.coarse.step / self.fine.step)

    def _smooth_grades(self, values: np.ndarray) -> np.ndarray:
        """Smooth each grade's mask and take the winner: averaging would invent middle grades."""
        winner, most = np.zeros((2, *self.fine.tile_at.shape), np.float32)
        for grade in np.unique(values):
            claim = self._enlarged((values == grade).astype(np.float32))
            winner[claim > most] = grade
            most = np.maximum(most, claim)
        return winner

    def _enlarged(self, values: np.ndarray) -> np.ndarray:
        side = self.tiles.size / self.coarse.step
        if side > 1.5:  # the tiles lie on no common grid
            values = ndimage.gaussian_filter(values, side / 4)
        rows, columns = values.shape
        size = columns * self._factor, rows * self._factor
        enlarged = Image.fromarray(values).resize(size, Image.Resampling.BICUBIC)
        return self._cropped(np.asarray(enlarged))

    def _cropped(self, values: np.ndarray) -> np.ndarray:
        rows, columns = self.fine.tile_at.shape
        return values[:rows, :columns]


def _on_tissue(raster: Raster, tissue: Tissue, count: int) -> np.ndarray:
    """Clip the tiles to the tissue mask. A graded tile with almost no mask in it stays whole."""
    places = [
        ((start + (np.arange(length) + 0.5) * raster.step) // tissue.downsample).astype(int)
        for start, length in zip(raster.corner[::-1], raster.tile_at.shape, strict=True)
    ]
    mask = tissue.mask.take(places[0], 0, mode="clip").take(places[1], 1, mode="clip")
    numbers = raster.tile_at.ravel() + 1
    found, whole = (np.bincount(numbers, each, count + 1) for each in (mask.ravel(), None))
    empty = found < _LEAST_TISSUE * whole
    return np.where(mask | empty[raster.tile_at + 1], raster.tile_at, -1)


def _repeated(values: np.ndarray, factor: int) -> np.ndarray:
    return values.repeat(factor, axis=0).repeat(factor, axis=1)


def _filled(values: np.ndarray) -> np.ndarray:
    """The values, with each NaN replaced by the nearest number."""
    missing = np.isnan(values)
    if missing.all():
        return np.zeros_like(values)
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def _borders(areas: np.ndarray) -> np.ndarray:
    """A mask of the pixels on both sides of each boundary between areas."""
    borders = np.zeros(areas.shape, bool)
    for lines, marks in (areas, borders), (areas.T, borders.T):
        changes = lines[1:] != lines[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
    return borders
