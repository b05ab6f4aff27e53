"""Finding a small lesion that pooling would drown."""

import numpy as np
from numpy.typing import ArrayLike

from napari_confgrade.results.regions import touching_groups
from napari_confgrade.results.result import Focus, TileMaps

ODDS = 4, 64  # a part counts when its own grade is so many times as probable as the slide's
FALSE_ALARMS = 0.1
# A margin and a number of tiles, for a classifier whose stray tiles nobody has counted.
SOLID = float(np.log(ODDS[0])), 4


def focus_margin(temperature: float, false_leads: ArrayLike = ()) -> float:
    """The gap between risks, within ODDS, that stray tiles reach on FALSE_ALARMS of slides.

    The larger a cohort's slides, the more of them have such a tile. The margin is fixed in
    training, so calibrating moves no focus.
    """
    leads = np.asarray(false_leads, float)
    leads = leads[~np.isnan(leads)]
    needed = np.quantile(leads, 1 - FALSE_ALARMS) if len(leads) else 0
    return float(np.clip(needed, *temperature * np.log(ODDS)))


def false_lead(tile_risks: np.ndarray, grade: int, truth: int) -> float:
    """The most by which a lone tile wrongly outgrades a rightly graded slide; else NaN."""
    worst = tile_risks.shape[1] - 1
    if grade != truth or grade == worst:
        return np.nan
    return float((tile_risks[:, [grade]] - tile_risks[:, min(grade + 2, worst) :]).max())


def find_focus(
    grade: int,
    maps: TileMaps,
    fragments: list[np.ndarray],
    fragment_risks: np.ndarray,
    margin: float,
    fewest: int = 1,
) -> Focus | None:
    """The worst fragment, cluster of tiles or lone tile that clearly outgrades the slide.

    Among thousands of tiles, some stray one grade up, so a lone tile must be two grades up
    or have the worst grade. Parts of under `fewest` tiles do not count.
    """
    risks = np.nan_to_num(maps.risks)  # tiles that are left out lead by nothing
    lead = risks[:, grade] - risks.min(axis=1)
    own = np.where(lead >= margin, risks.argmin(axis=1), -1)
    for worse in range(risks.shape[1] - 1, grade, -1):
        for number, (tiles, pooled) in enumerate(zip(fragments, fragment_risks, strict=True), 1):
            is_worse = pooled.argmin() == worse and pooled[grade] - pooled[worse] >= margin
            if is_worse and len(tiles) >= fewest:
                tile = int(tiles[lead[tiles].argmax()])
                return Focus(grade=worse, name=f"fragment {number}", tile=tile)
        if not (own == worse).any():
            continue
        suspects = np.flatnonzero(own >= worse)
        if maps.tiles:
            cluster = touching_groups(maps.tiles, suspects)[0]
        else:  # without positions, no two tiles are known to touch
            cluster = suspects[[lead[suspects].argmax()]]
        if len(cluster) < fewest:
            continue
        if len(cluster) > 1 or worse > grade + 1 or worse == risks.shape[1] - 1:
            tile = int(cluster[lead[cluster].argmax()])
            name = f"a cluster of {len(cluster)} tiles" if len(cluster) > 1 else "one tile"
            if len(fragments) > 1:
                number = next(n for n, tiles in enumerate(fragments, 1) if tile in tiles)
                name += f" in fragment {number}"
            return Focus(grade=worse, name=name, tile=tile)
    return None
