"""Fitting the bulk score: ridge regression of the grade on a bag's mean and spread."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from napari_confgrade.confidence.familiarity import standardisation
from napari_confgrade.models.heads.bulk import Bulk, spread_of
from napari_confgrade.training.bag_store import BagStore

_AXES = 32
_SPREAD_SHARE = 0.75  # of the summaries' variance; the rest is the mean's
# Offsets that are fitted for each site and then dropped, so that the score need not explain them.
_SITE_VARIANCE = 0.05
_SAME_PATIENT = 0.4  # the correlation between the errors on one patient's slides


@dataclass(frozen=True)
class Summaries:
    """A row for each view of some slides. No label takes part in them."""

    slides: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    axes: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, store: BagStore, slides: np.ndarray) -> Self:
        sample = store.sample(slides, all_views=True)
        mean, std = standardisation(sample)
        covariance = np.atleast_2d(np.cov((sample - mean) / std, rowvar=False, dtype=np.float32))
        last = len(covariance) - 1
        axes = eigh(covariance, subset_by_index=(max(last + 1 - _AXES, 0), last))[1] / std[:, None]
        rows = [
            (slide, view.mean(axis=0, dtype=float), (view @ axes).astype(np.float32))
            for slide in slides
            for view in store.views(slide)
        ]
        owners, means, places = zip(*rows, strict=True)
        usual = np.mean([np.atleast_2d(np.cov(each.T, bias=True)) for each in places], axis=0)
        spreads = [spread_of(each, np.ones((1, len(each))), usual).ravel() for each in places]
        return cls(np.array(owners), np.array(means), np.array(spreads), axes, usual)


@dataclass(frozen=True)
class BulkFitter:
    """`truth`, `patients` and `sites` have an entry for every slide of the store."""

    summaries: Summaries
    truth: np.ndarray
    patients: np.ndarray
    sites: np.ndarray | None
    grades: int

    def fit(self, slides: np.ndarray, penalty: float) -> Bulk:
        """One fold's score, cut so that each grade has its share of these slides."""
        from sklearn.linear_model import Ridge

        rows = np.isin(self.summaries.slides, slides)
        owners = self.summaries.slides[rows]
        means, spreads = self.summaries.means[rows], self.summaries.spreads[rows]
        width, truth = means.shape[1], self.truth[owners]
        units = np.hstack(
            [
                standardisation(means)[1] * np.sqrt(width / (1 - _SPREAD_SHARE)),
                np.full(
                    spreads.shape[1], np.sqrt(spreads.var(axis=0).sum() / _SPREAD_SHARE + 1e-6)
                ),
            ]
        )
        summaries = np.hstack([means, spreads])
        inputs = np.hstack([summaries / units, self._site_columns(owners)])
        ridge = Ridge(penalty).fit(inputs, truth, sample_weight=self._weights(owners))
        weights = ridge.coef_[: len(units)] / units
        milder = np.bincount(truth, minlength=self.grades).cumsum()[:-1] / len(truth)
        cuts = np.quantile(summaries @ weights, milder)
        return Bulk(
            own=weights[None, :width],
            axes=self.summaries.axes[None],
            usual=self.summaries.usual[None],
            spread=weights[width:].reshape(1, *self.summaries.usual.shape),
            # Each grade's risk falls below that of the one before as the score passes its cut.
            slopes=-np.arange(self.grades, dtype=float)[None],
            offsets=np.append(0, cuts.cumsum())[None],
        )

    def risks(self, bulk: Bulk, slides: np.ndarray) -> np.ndarray:
        """Of these slides as scanned: (slides, grades)."""
        rows = self.summaries.slides.searchsorted(slides)
        means, spreads = self.summaries.means[rows], self.summaries.spreads[rows]
        return bulk.risks(bulk.own @ means.T + bulk.spread.reshape(1, -1) @ spreads.T)[0]

    def _site_columns(self, owners: np.ndarray) -> np.ndarray:
        sites = np.full(len(owners), "") if self.sites is None else self.sites[owners]
        return (sites[:, None] == np.setdiff1d(sites, [""])) * np.sqrt(_SITE_VARIANCE)

    def _weights(self, owners: np.ndarray) -> np.ndarray:
        """A slide's views count as one, and a patient's slides as fewer than they are."""
        slides, place, views = np.unique(owners, return_inverse=True, return_counts=True)
        _, patient, counts = np.unique(
            self.patients[slides], return_inverse=True, return_counts=True
        )
        return ((1 - _SAME_PATIENT) / (1 + (counts[patient] - 1) * _SAME_PATIENT) / views)[place]
