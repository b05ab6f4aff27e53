"""The bulk score, a ridge regression of grade on a bag's mean and spread, and its blend."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.special import softmax

from napari_confgrade.confidence.familiarity import standardisation
from napari_confgrade.models.heads.bulk import Bulk, BulkHead, spread_of
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.training.bag_store import BagStore

_AXES = 32
_SPREAD_SHARE = 0.75  # of the summaries' variance; the rest is the mean's
# Offsets that are fitted for each site and then dropped, so that the score need not explain them.
_SITE_VARIANCE = 0.05
_SAME_PATIENT = 0.4  # the correlation between the errors on one patient's slides
_PENALTIES = 1, 3
_SHARE = 0.7  # of the risks. Inner folds are too small to choose it: letting them try did worse.
# Correlations. Attention finds small lesions best, so from STRONG it is used alone unless the blend
# beats it by _NEARLY. Below that it must beat the blend by _FAR_AHEAD, which chance seldom does.
STRONG, _NEARLY, _FAR_AHEAD = 0.7, 0.03, 0.1


@dataclass(frozen=True)
class Blend:
    """One fold's mix of attention and the bulk score, which gives `share` of the risks.

    Attention's risks are multiplied by `attention_gain`. `bulk` is already scaled.
    """

    share: float
    penalty: float
    attention_gain: float
    bulk: Bulk

    def joined_to(self, attention: MilHead) -> BulkHead:
        """The blended head. It rescales `attention` in place."""
        attention.output.weight.copy_((attention.output.weight * self.attention_gain).half())
        attention.output.bias.mul_(self.attention_gain)
        return BulkHead(attention, self.bulk)


@dataclass(frozen=True)
class Summaries:
    """The mean vector and the spread of each view of some slides, a row per view.

    The spread is taken along the principal `axes`, where a typical bag's covariance is `usual`.
    """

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
    """Fits the bulk score. `truth`, `patients` and `sites` cover every slide of the store."""

    summaries: Summaries
    truth: np.ndarray
    patients: np.ndarray
    sites: np.ndarray | None
    grades: int

    def blend(
        self, slides: np.ndarray, inner: np.ndarray, attention: np.ndarray, *, always: bool
    ) -> Blend:
        """Choose the blend by cross-validation over the folds `inner` of these slides.

        `attention` holds their out-of-fold risks. Unless `always`, the bulk's share is 0 where
        attention does well enough alone.
        """
        # Attention that says nearly the same of every slide must not have that bias magnified.
        bias = (attention - attention.mean(axis=1, keepdims=True)).mean(axis=0)
        unit = max(_spread(attention), float(np.square(bias).mean()) / (4 * _spread(attention)))
        truth, scores, spreads = self.truth[slides], {}, {}
        for penalty in _PENALTIES:
            risks = np.empty_like(attention)
            for part in np.unique(inner):
                held = inner == part
                risks[held] = self._risks(self._fit(slides[~held], penalty), slides[held])
            spreads[penalty] = _spread(risks)
            blended = (1 - _SHARE) / unit * attention + _SHARE / spreads[penalty] * risks
            scores[penalty] = correlation(blended, truth)
        penalty, alone = max(scores, key=scores.__getitem__), correlation(attention / unit, truth)
        needed = scores[penalty] + (-_NEARLY if alone >= STRONG else _FAR_AHEAD)
        share = _SHARE if always or alone < needed else 0
        bulk, gain = self._fit(slides, penalty), share / spreads[penalty]
        bulk = replace(bulk, slopes=gain * bulk.slopes, offsets=gain * bulk.offsets)
        return Blend(share, penalty, (1 - share) / unit, bulk)

    def _fit(self, slides: np.ndarray, penalty: float) -> Bulk:
        """Fit the ridge regression, with cut points that reproduce these slides' grade shares."""
        from sklearn.linear_model import Ridge

        rows = np.isin(self.summaries.slides, slides)
        owners = self.summaries.slides[rows]
        means, spreads = self.summaries.means[rows], self.summaries.spreads[rows]
        width, truth = means.shape[1], self.truth[owners]
        mean_units = standardisation(means)[1] * np.sqrt(width / (1 - _SPREAD_SHARE))
        spread_unit = np.sqrt(spreads.var(axis=0).sum() / _SPREAD_SHARE + 1e-6)
        units = np.hstack([mean_units, np.full(spreads.shape[1], spread_unit)])
        sites = np.full(len(owners), "") if self.sites is None else self.sites[owners]
        site_columns = (sites[:, None] == np.setdiff1d(sites, [""])) * np.sqrt(_SITE_VARIANCE)
        summaries = np.hstack([means, spreads])
        inputs = np.hstack([summaries / units, site_columns])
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

    def _risks(self, bulk: Bulk, slides: np.ndarray) -> np.ndarray:
        """The risks (slides, grades) that a bulk score gives these slides, as scanned."""
        rows = self.summaries.slides.searchsorted(slides)
        means, spreads = self.summaries.means[rows], self.summaries.spreads[rows]
        return bulk.risks(bulk.own @ means.T + bulk.spread.reshape(1, -1) @ spreads.T)[0]

    def _weights(self, owners: np.ndarray) -> np.ndarray:
        """Row weights that count a slide's views as one, and discount a patient's other slides."""
        slides, place, views = np.unique(owners, return_inverse=True, return_counts=True)
        patients = self.patients[slides]
        _, patient, counts = np.unique(patients, return_inverse=True, return_counts=True)
        return ((1 - _SAME_PATIENT) / (1 + (counts[patient] - 1) * _SAME_PATIENT) / views)[place]


def correlation(risks: np.ndarray, truth: np.ndarray) -> float:
    """The correlation of the expected grade with the true one: like kappa, with less noise."""
    expected = softmax(-risks, axis=1) @ np.arange(risks.shape[1])
    return float(np.corrcoef(expected, truth)[0, 1]) if expected.std() and truth.std() else 0.0


def _spread(risks: np.ndarray) -> float:
    return float(np.sqrt((risks - risks.mean(axis=1, keepdims=True)).var(axis=0).mean())) or 1.0
