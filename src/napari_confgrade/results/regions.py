"""Parts of a slide, as sets of tiles: fragments of tissue, and shapes that a user drew."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from napari_confgrade.errors import SlideError
from napari_confgrade.records import Record
from napari_confgrade.slides.tiling import Tiles

MAX_UNFAMILIAR_REGIONS = 3


class Shape(Record):
    """An outline, as WKT in level-0 pixels, whose tiles are graded apart or left out.

    One that is `in_file` comes from the outlines beside the slide, and is read afresh each time.
    """

    name: str
    wkt: str
    exclude: bool = False
    in_file: bool = False

    def covers(self, tiles: Tiles) -> np.ndarray:
        """Indices of the tiles that have half of their tissue in the outline.

        A region also takes the tiles whose centres it holds, or if none, those that it touches.
        """
        outline = shapely.from_wkt(self.wkt)
        shapely.prepare(outline)
        boxes = _boxes(tiles.xy, tiles.xy, tiles.size, -0.01)
        touched = np.flatnonzero(shapely.intersects(outline, boxes))
        inside = tiles[touched].share_in(outline) >= 0.5
        if self.exclude:
            return touched[inside]
        inside |= shapely.contains_xy(outline, tiles.xy[touched] + tiles.size / 2)
        return touched[inside] if inside.any() else touched


@dataclass(frozen=True)
class Region:
    """A part of a slide. `risks` is None if it is left out, unfamiliar or empty."""

    name: str
    kind: Literal["lesion", "fragment", "drawn", "excluded", "unfamiliar"]
    tiles: np.ndarray
    risks: np.ndarray | None
    shape: Shape | None = None

    @property
    def grade(self) -> int | None:
        return None if self.risks is None else int(self.risks.argmin())

    def outline(self, tiles: Tiles) -> shapely.Geometry:
        """In level-0 pixels: the shape as drawn, or the edge of its tiles or a lesion's tissue."""
        if self.shape:
            return shapely.from_wkt(self.shape.wkt)
        own = tiles[self.tiles]
        if self.kind != "lesion" or (cells := own.tissue_cells()) is own:
            return _united(own)
        # Lumens and clefts are closed, and the cells' steps smoothed away.
        grown = _united(cells).buffer(1.25 * cells.size, join_style="mitre")
        return grown.buffer(-1.25 * cells.size, join_style="mitre").simplify(0.8 * cells.size)


def kept_tiles(tiles: Tiles | None, count: int, shapes: Iterable[Shape]) -> np.ndarray:
    """Which of `count` tiles the shapes do not leave out. Raises SlideError if none."""
    kept = np.arange(count)
    for shape in shapes:
        if tiles and shape.exclude:
            kept = np.setdiff1d(kept, shape.covers(tiles))
    if not len(kept):
        raise SlideError("The shapes leave out all the tissue: draw a smaller one.", "no_tissue")
    return kept


def touching_groups(tiles: Tiles, indices: np.ndarray) -> list[np.ndarray]:
    """These tiles in groups that touch at an edge or a corner, the largest first."""
    pairs = KDTree(tiles.xy[indices]).query_pairs(1.05 * tiles.size, np.inf, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(indices),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return sorted(group_by(indices, labels), key=len, reverse=True)


def regional_novelty(tiles: Tiles | None, novelty: np.ndarray) -> np.ndarray:
    """Each tile's novelty, but no more than the median of it and the tiles that it touches.

    So one odd tile amid familiar ones is no region, and a fragment of one tile is.
    """
    if tiles is None:
        return novelty
    kept = np.flatnonzero(~np.isnan(novelty))
    xy, regional = tiles.xy[kept], novelty.copy()
    _, near = KDTree(xy).query(xy, 9, p=np.inf, distance_upper_bound=1.05 * tiles.size)
    around = np.append(novelty[kept], np.nan)[near]  # the last stands for a missing neighbour
    regional[kept] = np.minimum(novelty[kept], np.nanmedian(around, axis=1))
    return regional


def unfamiliar_regions(tiles: Tiles, novelty: np.ndarray, cut: float) -> list[Region]:
    """The largest groups of tiles over the cut that hold a region over it."""
    cores = regional_novelty(tiles, novelty) > cut
    groups = [g for g in touching_groups(tiles, np.flatnonzero(novelty > cut)) if cores[g].any()]
    return [
        Region(f"unfamiliar region {number}", "unfamiliar", group, None)
        for number, group in enumerate(groups[:MAX_UNFAMILIAR_REGIONS], 1)
    ]


def enclosed(geometry: shapely.Geometry) -> shapely.Geometry:
    """The valid polygon or multipolygon that an outline encloses, which may be empty."""
    if not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    parts = [part for part in shapely.get_parts(shapely.get_parts(geometry)) if part.area]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def group_by(indices: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The indices with label 0, those with label 1, and so on."""
    ends = np.bincount(labels).cumsum()
    return np.split(indices[np.argsort(labels, kind="stable")], ends)[:-1]


def _united(tiles: Tiles) -> shapely.Geometry:
    # Joining each row's neighbours first leaves far fewer boxes to unite.
    xy = tiles.xy[np.lexsort(tiles.xy.T)]
    across, down = np.diff(xy, axis=0).T
    breaks = (down > 0) | (across > 1.0001 * tiles.size)
    # The margin closes the hairline gaps that rounding leaves between tiles.
    boxes = _boxes(xy[np.r_[True, breaks]], xy[np.r_[breaks, True]], tiles.size, 1e-4)
    return shapely.union_all(boxes).simplify(tiles.size * 1e-3)


def _boxes(first: np.ndarray, last: np.ndarray, size: float, margin: float) -> np.ndarray:
    """A box from each `first` tile to its `last`, grown by a share of a tile."""
    return shapely.box(*(first - margin * size).T, *(last + (1 + margin) * size).T)
