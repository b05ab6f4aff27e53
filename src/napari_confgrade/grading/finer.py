"""A map of twice the resolution for part of a slide, from tiles that overlap by half.

It is only for looking at: the slide's grade and lesions stay as they are.
"""

from dataclasses import replace

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.encoding import Encoding, empty_bag
from napari_confgrade.bags.ordering import Bounds, in_view
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.grading.grader import Grader
from napari_confgrade.progress import Job, relay
from napari_confgrade.results.result import TileMaps
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import CELLS, Tiles

MAX_TILES_IN_VIEW = 200
_LEAST_TISSUE = 0.1  # of a quarter tile; with less, its colour would lie on glass
_QUARTERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])  # in half tiles, from a tile's corner
_SHIFTS = np.argwhere(np.ones((3, 3))) - 1  # by half a tile in each direction, or not at all


def finer_maps(model: Grader, slide: Slide, maps: TileMaps, bounds: Bounds) -> Job[TileMaps]:
    """The maps at twice the resolution, refined within `bounds` by averaging overlapping tiles.

    Raises ConfgradeError if the model cannot read pixels, or there is no tissue or too much.
    """
    tiles = maps.tiles
    if not (model.encoder and tiles):
        raise ConfgradeError("This model does not read tiles itself, so its map cannot be finer.")
    half, corner = tiles.size / 2, tiles.xy.min(axis=0)
    graded = ~np.isnan(maps.attention)
    shown = graded & in_view(tiles, bounds)
    if not shown.any():
        raise ConfgradeError("No graded tissue is in view: move to some.")
    if shown.sum() > MAX_TILES_IN_VIEW:
        raise ConfgradeError("Too much tissue is in view for a finer map: zoom in.")
    cells = np.rint((tiles.xy - corner) / half).astype(int)
    quarters = (cells[:, None] + _QUARTERS).reshape(-1, 2)
    index = {tuple(cell): number for number, cell in enumerate(quarters.tolist())}
    starts = np.unique((cells[shown, None] + _SHIFTS).reshape(-1, 2), axis=0)
    covered = np.array(
        [[index.get(tuple(q), -1) for q in (s + _QUARTERS).tolist()] for s in starts]
    )
    # The model never learned from tiles that are mostly glass, and left-out tissue stays out.
    tissue = _quarter_shares(tiles)
    shares = np.append(tissue, 0)[covered].mean(axis=1)
    left_out = np.append(~graded.repeat(4), False)[covered].any(axis=1)
    is_new = (starts % 2).any(axis=1) & (corner + starts * half >= 0).all(axis=1)
    wanted = is_new & ~left_out & (shares >= model.info.tiling.min_tissue)
    shifted = Tiles(corner + starts[wanted] * half, tiles.size)
    risks, counts = maps.risks.repeat(4, axis=0).astype(float), np.ones(len(quarters))
    read, new_risks = yield from _tile_risks(model, slide, shifted)
    for under, values in zip(covered[wanted][read], new_risks, strict=True):
        risks[under[under >= 0]] += values
        counts[under[under >= 0]] += 1
    is_glass = tissue < _LEAST_TISSUE
    risks[is_glass] = np.nan
    return replace(
        maps,
        tiles=Tiles(corner + quarters * half, half),
        risks=risks / counts[:, None],
        attention=np.where(is_glass, np.nan, maps.attention.repeat(4)),
        novelty=None if maps.novelty is None else maps.novelty.repeat(4),
        screened=None if maps.screened is None else maps.screened.repeat(4),
    )


def _quarter_shares(tiles: Tiles) -> np.ndarray:
    """How much of each quarter of each tile is tissue."""
    if tiles.tissue is None:
        return np.ones(4 * len(tiles))
    return tiles.tissue.reshape(-1, 2, CELLS // 2, 2, CELLS // 2).mean(axis=(2, 4)).ravel()


def _tile_risks(model: Grader, slide: Slide, tiles: Tiles) -> Job[tuple[np.ndarray, np.ndarray]]:
    """A mask of the tiles that could be read, and their risks."""
    assert model.encoder
    if not tiles:  # the tissue in view is too small to fill a shifted tile
        return np.zeros(0, bool), np.empty(0)
    begun = empty_bag(tiles, model.info.encoder.width)
    encoding = Encoding(slide, model.info.tiling, model.encoder, begun)
    yield from relay(encoding.encode(), lambda step: replace(step, stage="Making a finer map"))
    vectors = encoding.bag().vectors
    risks = model.prediction_of(Bag(vectors, None)).maps.risks if len(vectors) else np.empty(0)
    return ~encoding.lost, risks
