"""How touching tiles support each other, so that one odd tile decides nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit

from napari_confgrade.slides.tiling import Tiles

# In tiles' worth of tissue. A grade needs so much, or half of a slide that is hardly larger.
SUPPORT, _LEAST_SUPPORT = 6, 2
# Between these sizes the bar rises from nothing to its full height.
_SMALL_SLIDE, _LARGE_SLIDE = 10, 500
_LEAST_SHARE = 0.1
_NEVER = 1e-12


def leads(risks: np.ndarray) -> np.ndarray:
    """By how much each grade from the second beats all the milder ones, over the last axis.

    The grade of least risk is the worst one with a positive lead.
    """
    return np.minimum.accumulate(risks, axis=-1)[..., :-1] - risks[..., 1:]


def leads_or_worse(risks: np.ndarray) -> np.ndarray:
    """The same for the best of each grade and all the worse ones."""
    return leads(risks) + (risks - np.minimum.accumulate(risks[..., ::-1], -1)[..., ::-1])[..., 1:]


def risks_with(lead: np.ndarray, least: float) -> np.ndarray:
    """The risks that have these leads, and whose minimum is `least`."""
    start = np.zeros_like(lead[..., :1])
    best = np.concatenate([start, -lead.clip(0).cumsum(axis=-1)], axis=-1)
    return np.concatenate([start, best[..., :-1] - lead], axis=-1) - best[..., -1:] + least


@dataclass(frozen=True, eq=False)
class Support:
    """A slide's tile `risks`, with NaN for those that have no say, and what they add up to.

    The more tiles a slide has, the more alarming its most alarming benign ones look. So a tile's
    lead counts only past a bar, which grows with the logarithm of the tissue, up to `full_bar`.
    """

    tiles: Tiles
    risks: np.ndarray
    full_bar: float = 0.0

    @cached_property
    def leads(self) -> np.ndarray:
        """Each tile's leads as far as its neighbours bear them out: (tiles, grades − 1)."""
        return self.borne_out(self.risks[self.near], self.near)

    @cached_property
    def near(self) -> np.ndarray:
        """Each tile, then those that touch it, then -1: (tiles, 9)."""
        xy = self.tiles.xy
        _, near = KDTree(xy).query(xy, 9, p=np.inf, distance_upper_bound=1.05 * self.tiles.size)
        return np.where(near < len(xy), near, -1)

    @cached_property
    def bar(self) -> float:
        size = np.log([self._shares.sum(), _SMALL_SLIDE, _LARGE_SLIDE])
        return float(np.interp(size[0], size[1:], [0, self.full_bar]))

    def borne_out(self, risks: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The leads of the first tile in each row of `near`, from `risks` (..., rows, 9, grades).

        Its probability of a grade is averaged with its most suspicious neighbours' probabilities
        of that grade or worse. A neighbour never counts for more than the tile itself.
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
        """The risks of a part of the slide: each grade leads as it does at its best place."""
        best = self.leads[tiles].max(axis=1).argmax()
        return risks_with(self.leads[tiles].max(axis=0), np.nanmin(self.risks[tiles[best]]))

    @cached_property
    def _shares(self) -> np.ndarray:
        """Each tile's tissue, and a last zero that stands for a missing neighbour."""
        return np.append(self.tiles.shares.clip(_LEAST_SHARE) * ~np.isnan(self.risks[:, 0]), 0)

    @cached_property
    def _needed(self) -> float:
        """Never more than the slide's most solid place has, or specks could only be benign."""
        wanted = np.clip(self._shares.sum() / 2, _LEAST_SUPPORT, SUPPORT)
        return float(min(wanted, self._shares[self.near].sum(axis=1).max()))
