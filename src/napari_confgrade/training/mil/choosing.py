"""Choosing, on a fold's own training slides, how much the bulk score counts beside attention."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from napari_confgrade.models.heads.bulk import Bulk, BulkHead
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.training.mil.bulk import BulkFitter

PENALTIES = 1, 3
# Inner folds are too small to tell nearby shares apart: letting them try did worse.
_SHARE = 0.7
# Attention alone finds small lesions best, so a strong one stays unless it is clearly behind.
# A weak one must be far ahead, as it can seem a little ahead by chance.
STRONG, _NEARLY, _FAR_AHEAD = 0.7, 0.03, 0.1


@dataclass(frozen=True)
class Choice:
    """The bulk score's share of the risks, and the spreads that bring both parts to one unit."""

    share: float
    penalty: float
    attention_spread: float
    bulk_spread: float

    def blend(self, attention: np.ndarray, bulk: np.ndarray) -> np.ndarray:
        return self._attention_gain * attention + self._bulk_gain * bulk

    def head(self, attention: MilHead, bulk: Bulk) -> BulkHead:
        """The head that gives the blend. It takes `attention` over."""
        attention.output.weight.copy_((attention.output.weight * self._attention_gain).half())
        attention.output.bias.mul_(self._attention_gain)
        gain = self._bulk_gain
        return BulkHead(
            attention, replace(bulk, slopes=gain * bulk.slopes, offsets=gain * bulk.offsets)
        )

    @property
    def _attention_gain(self) -> float:
        return (1 - self.share) / self.attention_spread

    @property
    def _bulk_gain(self) -> float:
        return self.share / self.bulk_spread


def choose(
    fitter: BulkFitter,
    slides: np.ndarray,
    inner: np.ndarray,
    attention: np.ndarray,
    *,
    must_blend: bool,
) -> Choice:
    """The best blend on the folds `inner` of `slides`, given attention's out-of-fold risks."""
    truth, merits = fitter.truth[slides], {}
    for penalty in PENALTIES:
        bulk = np.empty_like(attention)
        for part in np.unique(inner):
            held = inner == part
            bulk[held] = fitter.risks(fitter.fit(slides[~held], penalty), slides[held])
        choice = Choice(_SHARE, penalty, _attention_unit(attention), _spread(bulk))
        merits[choice] = merit(choice.blend(attention, bulk), truth)
    best = max(merits, key=merits.__getitem__)
    alone = merit(attention / best.attention_spread, truth)
    needed = merits[best] + (-_NEARLY if alone >= STRONG else _FAR_AHEAD)
    return best if must_blend or alone < needed else replace(best, share=0)


def _spread(risks: np.ndarray) -> float:
    return float(np.sqrt((risks - risks.mean(axis=1, keepdims=True)).var(axis=0).mean())) or 1.0


def _attention_unit(risks: np.ndarray) -> float:
    """One that says nearly the same of every slide must not have that bias magnified."""
    usual = (risks - risks.mean(axis=1, keepdims=True)).mean(axis=0)
    return max(_spread(risks), float(np.square(usual).mean()) / (4 * _spread(risks)))


def merit(risks: np.ndarray, truth: np.ndarray) -> float:
    """How the expected grade correlates with the truth: like kappa, with less noise."""
    expected = softmax(-risks, axis=1) @ np.arange(risks.shape[1])
    return float(np.corrcoef(expected, truth)[0, 1]) if expected.std() and truth.std() else 0.0
