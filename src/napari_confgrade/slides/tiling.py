"""Laying a grid of tiles over a slide's tissue, and reading their pixels."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from scipy import ndimage

from napari_confgrade.errors import SlideError
from napari_confgrade.records import Record
from napari_confgrade.slides.chunks import Pixels, read_ahead
from napari_confgrade.slides.pixel_size import MAX_MPP, MAX_SIDE_MM, MIN_MPP
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import Tissue, black_fill, brightest, check_colour
from napari_confgrade.slides.units import Level0Pixels, Micrometres, TilePixels

# Part of every cache key: raise it when masks or tile pixels change.
TILES_VERSION = 3
MAX_TILES = 250_000
MAX_GRID_CELLS = 4_000_000
MAX_ENLARGEMENT = 2.1
MAX_READ_PX = 8192
CELLS = 8  # to a tile's side, for areas and outlines that follow the tissue
_RUN_PX = 2048
# Sharp tissue scores over 0.2, and a Gaussian blur of two pixels about 0.04.
_MIN_SHARPNESS = 0.05


class Tiling(Record):
    """How a slide is cut into tiles: `size_px` a side at `mpp` µm/px.

    A tile is kept if at least the share `min_tissue` of it is tissue.
    A higher `sensitivity` finds paler tissue. `icc` converts the pixels to sRGB. With `unresized`,
    tiles come at the slide's own resolution, for a classifier that resizes them itself.
    """

    size_px: int = Field(default=224, ge=16, le=2048)
    mpp: float = Field(default=1.0, ge=MIN_MPP, le=MAX_MPP)
    min_tissue: float = Field(default=0.25, ge=0, le=1)
    sensitivity: float = Field(default=0.5, ge=0, le=1)
    icc: bool = True
    unresized: bool = False

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out `unresized` when it is off, so that older models' ids do not change."""
        return {name: value for name, value in dump(self).items() if value or name != "unresized"}

    @property
    def size_um(self) -> Micrometres:
        return Micrometres(self.size_px * self.mpp)


@dataclass(frozen=True)
class Tiles:
    """The (x, y) of each tile's top-left corner, and the tiles' side, in level-0 pixels.

    Each tile is a grid of CELLS × CELLS cells. `tissue` (tiles, CELLS²) marks those with tissue.
    """

    xy: NDArray[np.float64]
    size: float
    tissue: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, index: NDArray | list[int]) -> "Tiles":
        return Tiles(self.xy[index], self.size, None if self.tissue is None else self.tissue[index])

    @property
    def shares(self) -> NDArray[np.float64]:
        """The share of each tile that is tissue, from 0 to 1. It is 1 where that is unknown."""
        return np.ones(len(self)) if self.tissue is None else self.tissue.mean(axis=1)

    def cell_centres(self) -> NDArray[np.float64]:
        """The (x, y) centres of each tile's cells, in level-0 pixels: (tiles, CELLS², 2)."""
        steps = np.argwhere(np.ones((CELLS, CELLS)))[:, ::-1] + 0.5
        return self.xy[:, None] + steps * self.size / CELLS

    def share_in(self, area: shapely.Geometry) -> NDArray[np.float64]:
        """The share of each tile's tissue that lies inside `area`, from 0 to 1."""
        inside = shapely.contains_xy(area, *np.moveaxis(self.cell_centres(), 2, 0))
        tissue = np.ones_like(inside) if self.tissue is None else self.tissue
        tissue = tissue | ~tissue.any(axis=1, keepdims=True)
        return (inside & tissue).sum(axis=1) / tissue.sum(axis=1)

    def tissue_cells(self) -> "Tiles":
        """The cells of these tiles that hold tissue, as smaller tiles; if unknown, the tiles."""
        if self.tissue is None or not self.tissue.any():
            return self
        side = self.size / CELLS
        return Tiles(self.cell_centres()[self.tissue] - side / 2, side)


class TileBatch(NamedTuple):
    """A batch of tiles' pixels, with flags for the blurred and the `lost` (unreadable, black)."""

    indices: NDArray[np.int64]
    pixels: Pixels
    lost: NDArray[np.bool_]
    blurred: NDArray[np.bool_]


def check_gradable(slide: Slide, tiling: Tiling, mpp: float) -> None:
    """Raise SlideError if the header alone shows that the slide cannot be graded at `mpp`."""
    check_colour(slide)
    slide.check_whole()
    if mpp > MAX_ENLARGEMENT * tiling.mpp:
        raise SlideError(
            f"{slide.name} is too coarse to grade, at {mpp:.4g} µm/px where the model needs about "
            f"{tiling.mpp:g}: use a scan at a higher magnification, or correct the pixel size.",
            "too_coarse",
        )
    size = Level0Pixels(tiling.size_um / mpp)
    columns, rows = _grid(slide, size)
    width_mm, height_mm = slide.width * mpp / 1000, slide.height * mpp / 1000
    if max(width_mm, height_mm) > MAX_SIDE_MM or columns * rows > MAX_GRID_CELLS:
        raise SlideError(
            f"{slide.name} would measure {width_mm:,.0f} × {height_mm:,.0f} mm at {mpp:.4g} µm/px, "
            f"over the limit of {MAX_SIDE_MM} mm a side and {MAX_GRID_CELLS:,} tile positions: "
            "check the pixel size, or crop the slide.",
            "too_large",
        )
    if size / slide.levels[slide.level_for(size / tiling.size_px)].downsample > MAX_READ_PX:
        raise SlideError(
            f"One tile would span over {MAX_READ_PX:,} pixels of {slide.name}: "
            "check the pixel size, or save the slide with a pyramid.",
            "too_large",
        )


def lay_tiles(
    slide: Slide, tissue: Tissue, tiling: Tiling, mpp: float, shift: tuple[float, float] = (0, 0)
) -> Tiles:
    """Lay a grid from the slide's corner, and return the tiles with enough tissue, row by row.

    `shift` moves the grid left and up by these fractions of a tile.
    Tiles that cannot be read are kept, so that they are counted as lost and not as glass.
    Raises SlideError if there is no tile, or more than MAX_TILES.
    """
    check_gradable(slide, tiling, mpp)
    size = Level0Pixels(tiling.size_um / mpp)
    columns, rows = _grid(slide, size, shift)

    def share(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        step = size / tissue.downsample
        return _band_means(_band_means(mask, step, rows, shift[1]).T, step, columns, shift[0]).T

    unread = share(tissue.unread) if tissue.unread.any() else np.zeros((rows, columns))
    kept = share(tissue.mask) > np.maximum(tiling.min_tissue * (1 - unread) - 1e-6, 1e-6)
    for row, column in np.argwhere(~kept & (unread > 1e-6)):
        tile = Tiles((np.array([[column, row]]) - shift) * size, size)
        kept[row, column] = unread[row, column] > 0.9 or _is_lost(slide, tiling, tile)
    count = int(kept.sum())
    if count > MAX_TILES:
        raise SlideError(
            f"{slide.name} has {count:,} tiles of tissue, over the limit of {MAX_TILES:,}: "
            "check the pixel size, or crop the slide.",
            "too_large",
        )
    if count:
        xy = (np.argwhere(kept)[:, ::-1].astype(np.float64) - shift) * size
        x, y = np.moveaxis(Tiles(xy, size).cell_centres() / tissue.downsample - 0.5, 2, 0)
        cells = ndimage.map_coordinates(tissue.mask, [y, x], order=0, mode="grid-constant")
        return Tiles(xy, size, cells)
    if min(slide.width, size) * min(slide.height, size) < tiling.min_tissue * size**2:
        raise SlideError(
            f"{slide.name} measures {slide.width * mpp:.0f} × {slide.height * mpp:.0f} µm, too "
            f"little for a tile of {tiling.size_um:g} µm: check the pixel size, or use a larger "
            "image.",
            "no_tissue",
        )
    amount = "too little tissue for one tile" if tissue.mask.any() else "no tissue"
    raise SlideError(
        f"{slide.name} shows {amount}: if it is very pale, raise the tissue sensitivity.",
        "no_tissue",
    )


def _is_lost(slide: Slide, tiling: Tiling, tile: Tiles) -> bool:
    (batch,) = read_tiles(slide, tile, tiling, batch_size=1)
    return bool(batch.lost[0])


def _grid(slide: Slide, size: Level0Pixels, shift: tuple[float, float] = (0, 0)) -> tuple[int, int]:
    return math.ceil(slide.width / size + shift[0]), math.ceil(slide.height / size + shift[1])


def _band_means(values: NDArray, step: float, count: int, shift: float) -> NDArray[np.float64]:
    """Average the rows in `count` bands of `step` rows, a float. Rows past the ends count as 0."""
    edges = ((np.arange(count + 1) - shift) * step).clip(0, len(values))
    row = np.minimum(edges.astype(int), len(values) - 1)
    totals = np.cumsum(values, axis=0)[row] - (row + 1 - edges)[:, None] * values[row]
    return np.diff(totals, axis=0) / step


class _Tile(NamedTuple):
    pixels: Pixels
    lost: bool = False
    blurred: bool = False


def read_tiles(
    slide: Slide, tiles: Tiles, tiling: Tiling, *, batch_size: int, resize: bool = True
) -> Generator[TileBatch, None, None]:
    """Yield the tiles' pixels in batches, in order, decoding a little ahead in threads.

    A tile that cannot be read is marked as lost. Raises SlideError if the slide is closed.
    With `resize=False`, tiles under twice the tiling's size are left for a GPU to resize.
    """
    level = 0 if tiling.unresized else slide.level_for(tiles.size / tiling.size_px)
    downsample = slide.levels[level].downsample
    # Whole pixels of the level, since reading between pixels blurs some tiles and not others.
    corners = np.round(tiles.xy / downsample).astype(int).tolist()
    size_px = TilePixels(tiling.size_px)
    side = _side(tiles.size / downsample, size_px)
    # From twice the size, copying a tile to a device costs more than shrinking it here.
    size = tiling.size_px if resize or side >= 2 * tiling.size_px else side
    if tiling.unresized:
        size = side = round(tiles.size)

    def read(run: list[list[int]]) -> list[_Tile]:
        left, top = run[0]
        try:
            strip = slide.read(level, left, top, run[-1][0] + side - left, side, icc=tiling.icc)
        except SlideError:
            if slide.closed:
                raise
            if len(run) > 1:
                return [tile for corner in run for tile in read([corner])]
            return [_Tile(np.zeros((size, size, 3), np.uint8), lost=True)]
        images = (_resize(_unfilled(strip[:, x - left : x - left + side]), size) for x, _ in run)
        return [_Tile(pixels, blurred=_is_blurred(pixels, size_px)) for pixels in images]

    with closing(read_ahead(read, _runs(corners, side))) as runs:
        stream = chain.from_iterable(runs)
        for start in range(0, len(tiles), batch_size):
            pixels, lost, blurred = map(np.array, zip(*islice(stream, batch_size), strict=True))
            yield TileBatch(np.arange(start, start + len(pixels)), pixels, lost, blurred)


def _side(exact: float, size_px: TilePixels) -> int:
    """Round the side to read for a tile. A multiple of `size_px` within 1.5% wins, for speed."""
    multiple = round(exact / size_px) * size_px
    return multiple if abs(multiple - exact) <= 0.015 * exact else max(round(exact), 1)


def _runs(corners: list[list[int]], side: int) -> Iterator[list[list[int]]]:
    """Group tiles' corners into runs of neighbours in a row, each of which is read as one strip."""
    run: list[list[int]] = []
    for x, y in corners:
        is_neighbour = run and y == run[0][1] and 0 < x - run[-1][0] < 1.5 * side
        if run and (not is_neighbour or x - run[0][0] >= _RUN_PX):
            yield run
            run = []
        run.append([x, y])
    if run:
        yield run


def _unfilled(pixels: Pixels) -> Pixels:
    """A tile with white in place of the black that converters put in unscanned areas."""
    if brightest(pixels[::4, ::4]).min() > 3:
        return pixels
    return np.where(black_fill(pixels, side=9)[..., None], np.uint8(255), pixels)


def _resize(pixels: Pixels, size: int) -> Pixels:
    if len(pixels) == size:
        return pixels
    image = Image.fromarray(pixels)
    if len(pixels) % size == 0:
        return np.asarray(image.reduce(len(pixels) // size))
    return np.asarray(image.resize((size, size), _kernel(len(pixels), size), reducing_gap=2))


def resizing_weights(side: int, size: int) -> NDArray[np.float32]:
    """The (size, side) matrix that resizes a tile's rows, or its columns, as `read_tiles` would."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return np.asarray(identity.resize((side, size), _kernel(side, size)))


def _kernel(side: int, size: int) -> Image.Resampling:
    # Hamming shrinks as sharply as the averaging that makes a scanner's own levels.
    return Image.Resampling.HAMMING if side > size else Image.Resampling.BICUBIC


def _is_blurred(pixels: Pixels, size: TilePixels) -> bool:
    """Whether a tile is out of focus: it has little fine detail compared with its contrast."""
    # Halved first, or the camera's noise would pass for detail.
    green = np.asarray(Image.fromarray(_resize(pixels[..., 1], size)).reduce(2), np.float32)
    fine = coarse = 0.0
    for lines in green[::4], green.T[::4]:
        fine += float(np.square(np.diff(lines, 2)).mean())
        coarse += float(np.square(lines[:, 7:] - lines[:, :-7]).mean())
    return fine < _MIN_SHARPNESS * coarse
