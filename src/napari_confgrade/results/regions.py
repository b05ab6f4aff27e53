"""Parts of a slide, as sets of tiles: fragments of tissue, and shapes that a user drew."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from napari_confgrade.errors import SlideError
from napari_confgrade.records import Record
from napari_confgrade.slides.tiling import Tiles

MAX_UNFAMILIAR_REGIONS = 3
_TOUCHING = 1.05  # tiles touch if their corners are at most this many tile sides apart


class Shape(Record):
    """A user's outline, as WKT in level-0 pixels. Its tiles are graded as a region, or excluded.

    `in_file` marks one from an annotation file beside the slide, which is read again at each run.
    """

    name: str
    wkt: str
    exclude: bool = False
    in_file: bool = False

    def covers(self, tiles: Tiles) -> np.ndarray:
        """The indices of the tiles that have at least half of their tissue in the outline.

        A shape that is graded, not excluded, also takes the tiles whose centres it holds. If that
        still gives none, it takes those that it touches.
        """
        outline = shapely.from_wkt(self.wkt)
        shapely.prepare(outline)
        start, end = np.reshape(outline.bounds, (2, 2))
        near = np.flatnonzero(((tiles.xy < end) & (tiles.xy + tiles.size > start)).all(axis=1))
        boxes = _boxes(tiles.xy[near], tiles.xy[near], tiles.size, -0.01)
        touched = near[shapely.intersects(outline, boxes)]
        inside = tiles[touched].share_in(outline) >= 0.5
        if self.exclude:
            return touched[inside]
        inside |= shapely.contains_xy(outline, tiles.xy[touched] + tiles.size / 2)
        return touched[inside] if inside.any() else touched


@dataclass(frozen=True)
class Region:
    """A part of a slide, as tile indices. `risks` is None if excluded, unfamiliar or empty."""

    name: str
    kind: Literal["lesion", "fragment", "drawn", "excluded", "unfamiliar"]
    tiles: np.ndarray
    risks: np.ndarray | None
    shape: Shape | None = None

    @property
    def grade(self) -> int | None:
        return None if self.risks is None else int(self.risks.argmin())

    def outline(self, tiles: Tiles) -> shapely.Geometry:
        """Its outline in level-0 pixels: as drawn, or around its tiles or a lesion's tissue."""
        if self.shape:
            return shapely.from_wkt(self.shape.wkt)
        own = tiles[self.tiles]
        cells = own.tissue_cells() if self.kind == "lesion" else own
        if cells is own:
            return _united(own)
        # Lumens and clefts are closed, and the cells' steps smoothed away.
        grown = _united(cells).buffer(1.25 * cells.size, join_style="mitre")
        return grown.buffer(-1.25 * cells.size, join_style="mitre").simplify(0.8 * cells.size)


def kept_tiles(tiles: Tiles | None, count: int, shapes: Iterable[Shape]) -> np.ndarray:
    """The indices of the tiles that no shape excludes. Raises SlideError if none is left."""
    kept = np.arange(count)
    for shape in shapes:
        if tiles and shape.exclude:
            kept = np.setdiff1d(kept, shape.covers(tiles))
    if not len(kept):
        raise SlideError("The shapes leave out all the tissue: draw a smaller one.", "no_tissue")
    return kept


def touching_groups(tiles: Tiles, indices: np.ndarray) -> list[np.ndarray]:
    """These tiles in groups that touch at an edge or a corner, the largest first."""
    reach = _TOUCHING * tiles.size
    pairs = KDTree(tiles.xy[indices]).query_pairs(reach, np.inf, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(indices),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return sorted(group_by(indices, labels), key=len, reverse=True)


def neighbours(tiles: Tiles) -> np.ndarray:
    """For each tile, its own index and those of the tiles it touches, padded to 9 with -1."""
    reach = _TOUCHING * tiles.size
    _, near = KDTree(tiles.xy).query(tiles.xy, 9, p=np.inf, distance_upper_bound=reach)
    return np.where(near < len(tiles), near, -1)


def regional_novelty(tiles: Tiles | None, novelty: np.ndarray) -> np.ndarray:
    """Each tile's novelty (OOD score), capped at the median of itself and the tiles it touches.

    One odd tile among familiar ones is thus ignored, but one that stands alone is not.
    """
    if tiles is None:
        return novelty
    kept = np.flatnonzero(~np.isnan(novelty))
    around = np.append(novelty[kept], np.nan)[neighbours(tiles[kept])]  # -1 picks the NaN
    regional = novelty.copy()
    regional[kept] = np.minimum(novelty[kept], np.nanmedian(around, axis=1))
    return regional


def unfamiliar_regions(tiles: Tiles, novelty: np.ndarray, cut: float) -> list[Region]:
    """The largest groups of touching tiles whose novelty is over `cut`, ignoring odd tiles."""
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


def longest_length(outline: shapely.Geometry) -> float:
    """The greatest distance between two points of an outline, in its own units."""
    return float(pdist(shapely.get_coordinates(outline.convex_hull)).max(initial=0))


def group_by(indices: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Split the indices into one array for each label: 0, 1, and so on."""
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
