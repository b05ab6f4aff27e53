"""Metrics under many weightings of the slides at once, and bootstrap intervals from them.

`weights` is (slides, weightings), and each result ends in an axis of weightings. A bootstrap
sample and a subset are both weightings. What a weighting leaves undefined is NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

SEED = 0
_MOST_WEIGHTS = 500_000  # held in memory at once
Statistics = dict[str, np.ndarray]


def bootstrap(
    statistic: Callable[[np.ndarray], Statistics], patients: np.ndarray, resamples: int
) -> dict[str, Any]:
    """Bootstrap each metric that `statistic` computes, as {"value", "interval"} or a list of those.

    The 95% intervals come from resampling patients, since a patient's slides are not independent.
    """
    resampled = resample(statistic, patients, resamples)
    return {name: estimate(values) for name, values in resampled.items()}


def resample(
    statistic: Callable[[np.ndarray], Statistics], patients: np.ndarray, resamples: int
) -> Statistics:
    """Each entry of `statistic` on the cohort itself, and then on each resample of its patients.

    Every call makes the same resamples, so the results for different models are paired.
    """
    _, owners = np.unique(patients, return_inverse=True)
    count, rng = owners.max() + 1, np.random.default_rng(SEED)
    chunks, size = [statistic(np.ones((len(owners), 1)))], max(1, _MOST_WEIGHTS // len(owners))
    for done in range(0, resamples if count > 1 else 0, size):
        samples = rng.integers(count, size=(min(size, resamples - done), count))
        times = np.array([np.bincount(sample, minlength=count) for sample in samples], dtype=float)
        chunks.append(statistic(np.ascontiguousarray(times.T[owners])))
    return {name: np.concatenate([each[name] for each in chunks], axis=-1) for name in chunks[0]}


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top / bottom, and NaN where the bottom is zero but for rounding."""
    return top / np.where(bottom > 1e-12, bottom, np.nan)


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean over the last axis of `values`."""
    return ratio(values @ weights, weights.sum(axis=0))


def share(event: np.ndarray, among: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the slides in the mask `among` that are also in the mask `event`."""
    return ratio((event & among) @ weights, among @ weights)


def kappa(
    truth: np.ndarray, grades: np.ndarray, weights: np.ndarray, ordered: bool = True
) -> np.ndarray:
    """Cohen's kappa: with quadratic weights, or with none if the classes have no order."""
    if not ordered:
        classes = np.unique(truth)[:, None]
        chance = (mean(truth == classes, weights) * mean(grades == classes, weights)).sum(axis=0)
        return 1 - ratio(mean(truth != grades, weights), 1 - chance)
    a, b = truth.astype(float), grades.astype(float)
    observed, squares, mean_a, mean_b = mean(np.stack([(a - b) ** 2, a**2 + b**2, a, b]), weights)
    return 1 - ratio(observed, squares - 2 * mean_a * mean_b)


def auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the ROC curve: how often a positive outscores a negative, ties as half."""
    beaten, negatives = _midranks(scores[positive], scores, ~positive, weights)
    positives = weights[positive]
    return ratio(np.einsum("nw,nw->w", beaten, positives), negatives * positives.sum(axis=0))


def average_precision(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean, over the positives, of the precision at each one's score."""

    def at_least_as_high(among: np.ndarray) -> np.ndarray:
        ordered, running = _running_weight(-scores, among, weights)
        return running[np.searchsorted(ordered, -scores[positive], side="right")]

    precision = ratio(at_least_as_high(positive), at_least_as_high(np.ones_like(positive)))
    positives = weights[positive]
    return ratio(np.nansum(precision * positives, axis=0), positives.sum(axis=0))


def spearman(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Spearman's rank correlation."""
    everyone = np.ones(len(a), dtype=bool)
    x, y = (ratio(*_midranks(v, v, everyone, weights)) - 0.5 for v in (a, b))
    xy, xx, yy = ((product * weights).sum(axis=0) for product in (x * y, x * x, y * y))
    return ratio(xy, np.sqrt(xx * yy))


def estimate(values: np.ndarray, highs: np.ndarray | None = None) -> Any:
    """{"value", "interval"} from a metric on the cohort, `values[0]`, and on its resamples.

    The 95% interval is None if most resamples are NaN. Its upper end is from `highs`, if given.
    """
    if values.ndim > 1:
        return [estimate(row) for row in values]
    if np.isnan(values[0]) or (~np.isnan(values[1:])).sum() < len(values) / 2:
        return {"value": values[0], "interval": None}
    highs = values if highs is None else highs
    interval = np.nanpercentile(values[1:], 2.5), np.nanpercentile(highs[1:], 97.5)
    return {"value": values[0], "interval": np.array(interval)}


def _running_weight(
    scores: np.ndarray, among: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted scores of the slides in `among`, and their cumulative weights from 0."""
    order = np.flatnonzero(among)[np.argsort(scores[among])]
    running = np.zeros((len(order) + 1, weights.shape[1]))
    np.cumsum(weights[order], axis=0, out=running[1:])
    return scores[order], running


def _midranks(
    values: np.ndarray, scores: np.ndarray, among: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much weight in `among` scores below each value (ties count half), and its total."""
    ordered, running = _running_weight(scores, among, weights)
    below, up_to = np.searchsorted(ordered, values), np.searchsorted(ordered, values, side="right")
    return (running[below] + running[up_to]) / 2, running[-1]
