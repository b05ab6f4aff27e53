"""The measures of how a slide's repeated answers scatter, over probabilities or over risks."""

from collections.abc import Callable

import numpy as np

from napari_confgrade.confidence.measures.base import Measure
from napari_confgrade.confidence.outputs import Outputs, probabilities

Scatter = Callable[[Outputs, Callable[[np.ndarray], np.ndarray]], np.ndarray | None]


def _both_ways(label: str, tooltip: str, scatter: Scatter) -> tuple[Measure, Measure]:
    return Measure(
        label,
        tooltip,
        lambda outputs, temperature: scatter(outputs, lambda r: probabilities(r, temperature)),
    ), Measure(
        f"{label} (risks)",
        f"{tooltip} Taken on the raw scores, as published, where it is often no better than "
        "chance.",
        lambda outputs, _: scatter(outputs, lambda risks: risks),
    )


def _pooled_spread(samples: np.ndarray) -> np.ndarray | None:
    """The root of the variance within groups, pooled: (N, groups, samples, grades) to (N,)."""
    if samples.shape[2] < 2:
        return None
    return np.sqrt(samples.var(axis=2, ddof=1, dtype=float).mean(axis=(1, 2)))


def _predictive_variance(outputs: Outputs, form: Callable) -> np.ndarray | None:
    if outputs.passes is None:
        return None
    # Within a fold, because that is all that out-of-fold validation can see.
    slides, folds, _, grades = outputs.members.shape
    by_fold = form(outputs.passes).reshape(slides, folds, -1, grades)
    if by_fold.shape[2] < 2:
        return None
    return by_fold.var(axis=2, dtype=float).sum(axis=-1).mean(axis=-1)


MC_DROPOUT, MC_DROPOUT_RISK = _both_ways(
    "MC dropout",
    "How much the answer wavers when parts of the model are switched off at random.",
    lambda outputs, form: None if outputs.passes is None else _pooled_spread(form(outputs.passes)),
)
ENSEMBLE, ENSEMBLE_RISK = _both_ways(
    "Ensemble spread",
    "How much separately trained copies of the model disagree, like a panel of readers.",
    lambda outputs, form: _pooled_spread(form(outputs.members)),
)
PREDICTIVE_VARIANCE, PREDICTIVE_VARIANCE_RISK = _both_ways(
    "Predictive variance",
    "How widely the answers scatter over all repeated readings of the slide.",
    _predictive_variance,
)
