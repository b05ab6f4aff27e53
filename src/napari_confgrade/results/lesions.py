"""A slide's lesions: touching tiles of one grade, of which some are borne out by the others."""

import numpy as np
import shapely
from scipy.spatial.distance import pdist

from napari_confgrade.results.regions import Region, touching_groups
from napari_confgrade.results.support import Support


def find_lesions(support: Support) -> list[Region]:
    """The worst first, and within a grade the largest. A tile is in one lesion at most."""
    alone, shares = np.nan_to_num(support.risks).argmin(axis=1), support.tiles.shares
    free, groups = np.ones(len(alone), bool), []
    for grade in range(support.risks.shape[1] - 1, 0, -1):
        cores = free & (support.leads[:, grade - 1] > 0)
        if cores.any():
            alike = touching_groups(support.tiles, np.flatnonzero(free & (alone >= grade)))
            found = [tiles for tiles in alike if cores[tiles].any()]
            groups += sorted(found, key=lambda tiles: -shares[tiles].sum())
            free[np.concatenate(found)] = False
    return [
        Region(f"lesion {number}", "lesion", tiles, support.risks_of(tiles))
        for number, tiles in enumerate(groups, 1)
    ]


def longest_length(outline: shapely.Geometry) -> float:
    """The greatest distance between two points of an outline, in its own units."""
    return float(pdist(shapely.get_coordinates(outline.convex_hull)).max(initial=0))
