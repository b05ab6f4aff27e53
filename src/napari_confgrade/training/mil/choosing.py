"""Choosing, on a fold's own training slides, how much the bulk score counts beside attention."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.models.heads.attention import AttentionHead
from napari_confgrade.models.heads.bulk import Bulk, BulkHead
from napari_confgrade.training.mil.bulk import BulkFitter

PENALTIES = 0.3, 1, 3
# Attention alone finds small lesions best, so it stays unless it is clearly behind.
_NEARLY = 0.97


@dataclass(frozen=True)
class Choice:
    """The bulk score's share of the risks, and what brings each part to calibrated units."""

    share: float
    penalty: float
    attention_temperature: float
    bulk_temperature: float

    def blend(self, attention: np.ndarray, bulk: np.ndarray) -> np.ndarray:
        return self._attention_gain * attention + self._bulk_gain * bulk

    def head(self, attention: AttentionHead, bulk: Bulk) -> BulkHead:
        """The head that gives the blend. It takes `attention` over."""
        attention.output.weight.copy_((attention.output.weight * self._attention_gain).half())
        attention.output.bias.mul_(self._attention_gain)
        gain = self._bulk_gain
        return BulkHead(
            attention, replace(bulk, slopes=gain * bulk.slopes, offsets=gain * bulk.offsets)
        )

    @property
    def _attention_gain(self) -> float:
        return (1 - self.share) / self.attention_temperature

    @property
    def _bulk_gain(self) -> float:
        return self.share / self.bulk_temperature


def choose(
    fitter: BulkFitter,
    slides: np.ndarray,
    inner: np.ndarray,
    attention: np.ndarray,
    shares: tuple[float, ...],
) -> Choice:
    """The best blend on the folds `inner` of `slides`, given attention's out-of-fold risks."""
    truth, merits = fitter.truth[slides], {}
    warmth = best_temperature(attention, truth)
    for penalty in PENALTIES:
        bulk = np.empty_like(attention)
        for part in np.unique(inner):
            held = inner == part
            bulk[held] = fitter.risks(fitter.fit(slides[~held], penalty), slides[held])
        for share in shares:
            choice = Choice(share, penalty, warmth, best_temperature(bulk, truth))
            merit = _merit(choice.blend(attention, bulk), truth)
            merits[choice] = merit if share else merit / _NEARLY
    return max(merits, key=merits.__getitem__)


def _merit(risks: np.ndarray, truth: np.ndarray) -> float:
    """How the expected grade correlates with the truth: like kappa, with less noise."""
    expected = softmax(-risks, axis=1) @ np.arange(risks.shape[1])
    return float(np.corrcoef(expected, truth)[0, 1]) if expected.std() and truth.std() else 0.0
