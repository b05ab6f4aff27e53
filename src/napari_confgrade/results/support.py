"""Lesions from tile risks. A grade needs several touching tiles, so one alone decides nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from napari_confgrade.results.regions import Region, neighbours, touching_groups
from napari_confgrade.slides.tiling import Tiles

# The tissue that a grade needs, in whole tiles. A small slide needs half of its tissue, or 2 tiles.
SUPPORT, _LEAST_SUPPORT = 6, 2
# Between these numbers of tiles, the bar rises from 0 to `full_bar`.
_SMALL_SLIDE, _LARGE_SLIDE = 10, 500
_LEAST_SHARE = 0.1
_NEVER = 1e-12


def leads(risks: np.ndarray) -> np.ndarray:
    """Each grade's lead: how far its risk lies below all milder grades'. The mildest has none.

    Grades are the last axis. The grade of least risk is the worst one with a positive lead.
    """
    return np.minimum.accumulate(risks, axis=-1)[..., :-1] - risks[..., 1:]


def leads_or_worse(risks: np.ndarray) -> np.ndarray:
    """As `leads`, but for "this grade or worse": each takes the least risk from there upwards."""
    return leads(risks) + (risks - np.minimum.accumulate(risks[..., ::-1], -1)[..., ::-1])[..., 1:]


def risks_with(lead: np.ndarray, least: float) -> np.ndarray:
    """The inverse of `leads`: the risks that have these leads, and whose minimum is `least`."""
    start = np.zeros_like(lead[..., :1])
    best = np.concatenate([start, -lead.clip(0).cumsum(axis=-1)], axis=-1)
    return np.concatenate([start, best[..., :-1] - lead], axis=-1) - best[..., -1:] + least


def bar_for(tissue: float, full_bar: float) -> float:
    """The lead that a tile needs to count towards a lesion, in a slide of `tissue` whole tiles."""
    size = np.log([tissue, _SMALL_SLIDE, _LARGE_SLIDE])
    return float(np.interp(size[0], size[1:], [0, full_bar]))


@dataclass(frozen=True, eq=False)
class Support:
    """Pools a slide's tile `risks` over neighbouring tiles. Excluded tiles have NaN risks.

    A larger slide has more benign tiles that look alarming by chance. So a tile's lead counts only
    above a bar, which grows with the logarithm of the tissue's area, up to `full_bar`.
    """

    tiles: Tiles
    risks: np.ndarray
    full_bar: float = 0.0

    @cached_property
    def leads(self) -> np.ndarray:
        """Each tile's leads after pooling with its neighbours: (tiles, grades − 1)."""
        return self.pooled_leads(self.risks[self.near], self.near)

    @cached_property
    def near(self) -> np.ndarray:
        return neighbours(self.tiles)

    @cached_property
    def bar(self) -> float:
        return bar_for(self._shares.sum(), self.full_bar)

    def pooled_leads(self, risks: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Pooled leads for the first tile in each row of `near`. `risks` is (..., rows, 9, grades).

        The tile's probability of a grade is averaged with its most suspicious neighbours'
        probabilities of that grade or worse. A neighbour never counts for more than the tile
        itself.
        """
        risks = np.nan_to_num(risks.astype(float))
        own = expit(leads(risks[..., :1, :]) - self.bar)
        chances = np.minimum(expit(leads_or_worse(risks) - self.bar), own)
        chances *= (self._shares[near[:, :1]] > 0)[..., None]
        order = np.argsort(-chances, axis=-2, kind="stable")
        shares = np.broadcast_to(self._shares[near][..., None], chances.shape)
        filled = np.take_along_axis(shares, order, -2).cumsum(axis=-2).clip(max=self._needed)
        weights = np.diff(filled, axis=-2, prepend=0) / self._needed
        mean = (np.take_along_axis(chances, order, -2) * weights).sum(axis=-2)
        return logit(mean.clip(_NEVER, 1 - _NEVER))

    def risks_of(self, tiles: np.ndarray) -> np.ndarray:
        """The risks of a region, from each grade's largest pooled lead among these tiles."""
        best = self.leads[tiles].max(axis=1).argmax()
        return risks_with(self.leads[tiles].max(axis=0), np.nanmin(self.risks[tiles[best]]))

    def lesions(self) -> list[Region]:
        """Groups of touching tiles with a supported grade: the worst first, then the largest."""
        alone, shares = np.nan_to_num(self.risks).argmin(axis=1), self.tiles.shares
        free, groups = np.ones(len(alone), bool), []
        for grade in range(self.risks.shape[1] - 1, 0, -1):
            cores = free & (self.leads[:, grade - 1] > 0)
            if cores.any():
                alike = touching_groups(self.tiles, np.flatnonzero(free & (alone >= grade)))
                found = [tiles for tiles in alike if cores[tiles].any()]
                groups += sorted(found, key=lambda tiles: -shares[tiles].sum())
                free[np.concatenate(found)] = False
        return [
            Region(f"lesion {number}", "lesion", tiles, self.risks_of(tiles))
            for number, tiles in enumerate(groups, 1)
        ]

    @cached_property
    def _shares(self) -> np.ndarray:
        """Each tile's share of tissue, then a zero for the index -1 of a missing neighbour."""
        return np.append(self.tiles.shares.clip(_LEAST_SHARE) * ~np.isnan(self.risks[:, 0]), 0)

    @cached_property
    def _needed(self) -> float:
        """The tissue that a grade needs, capped so that a slide of specks can still get one."""
        wanted = np.clip(self._shares.sum() / 2, _LEAST_SUPPORT, SUPPORT)
        return float(min(wanted, self._shares[self.near].sum(axis=1).max()))
