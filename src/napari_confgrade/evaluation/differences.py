"""Paired differences between models on the same slides, by bootstrap over patients."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.metrics import headline_labels, statistics
from napari_confgrade.wording import percent

ERROR_RATES = 0.05, 0.1, 0.2
RESAMPLES = 1000


def coverage_curve(
    scored: Scored, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each confidence from the highest down, the share of slides that reach it, and their errors.

    Confidence alone decides, so that a model and a table of scores are treated alike.
    """
    order = scored.by_confidence
    confidence, weights = scored.measures["confidence"][order], weights[order]
    ends = np.flatnonzero(np.diff(confidence, append=-1))  # tied slides pass together
    accepted = weights.cumsum(axis=0)[ends]
    errors = (weights * scored.wrong[order, None]).cumsum(axis=0)[ends]
    return confidence[ends], accepted / accepted[-1], weighted.ratio(errors, accepted)


def workloads(scored: Scored, weights: np.ndarray, error_rates: Sequence[float]) -> np.ndarray:
    """For each error rate, the least share of slides to review so that the rest err no more."""
    _, accepted, errors = coverage_curve(scored, weights)
    return np.array([1 - (accepted * (errors <= most + 1e-12)).max(axis=0) for most in error_rates])


def paired_differences(
    models: Mapping[str, Scored],
    error_rates: Sequence[float] = ERROR_RATES,
    resamples: int = RESAMPLES,
) -> list[dict[str, Any]]:
    """A row for each pair of models and each metric, with the difference b − a.

    The models' slides must be lined up. What is undefined is NaN.
    """
    cohort = next(iter(models.values())).cohort
    labels = headline_labels(cohort.scale)

    def metrics_of(scored: Scored) -> weighted.Statistics:
        def statistic(weights: np.ndarray) -> weighted.Statistics:
            found, loads = statistics(scored, weights), workloads(scored, weights, error_rates)
            names = (f"Workload at {percent(most)} errors" for most in error_rates)
            headline = {label: found[key] for key, label in labels.items()}
            return headline | dict(zip(names, loads, strict=True))

        return weighted.resample(statistic, cohort.patients, resamples)

    drawn = {name: metrics_of(scored) for name, scored in models.items()}
    return [
        {"a": a, "b": b, "metric": metric, "value_a": values[0], "value_b": drawn[b][metric][0]}
        | _difference(drawn[b][metric] - values)
        for a, b in combinations(models, 2)
        for metric, values in drawn[a].items()
    ]


def _difference(values: np.ndarray) -> dict[str, float]:
    """The first value, and from its resamples a 95% interval and a two-sided p-value."""
    interval = weighted.estimate(values)["interval"]
    if interval is None:
        return {"difference": values[0], "low": np.nan, "high": np.nan, "p": np.nan}
    draws = values[1:][~np.isnan(values[1:])].round(12)
    tail = min((draws <= 0).sum(), (draws >= 0).sum())
    p = min(1, 2 * (tail + 1) / (len(draws) + 1))
    return {"difference": values[0], "low": interval[0], "high": interval[1], "p": p}
