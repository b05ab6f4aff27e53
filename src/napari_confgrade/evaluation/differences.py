"""Paired differences between models on the same slides, by bootstrap over patients."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.ece import calibration_gaps, difference_limits
from napari_confgrade.evaluation.metrics import headline_labels, headline_statistics
from napari_confgrade.wording import percent

ERROR_RATES = 0.05, 0.1, 0.2
RESAMPLES = 1000


def coverage_curve(
    scored: Scored, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Confidence thresholds, highest first, with the share of slides accepted and its error rate.

    Confidence alone decides, so that a model and a table of scores are treated alike.
    """
    order = scored.by_confidence
    confidence, weights = scored.measures["confidence"][order], weights[order]
    ends = np.flatnonzero(np.diff(confidence, append=-1))  # tied slides pass together
    accepted = weights.cumsum(axis=0)[ends]
    errors = (weights * scored.wrong[order, None]).cumsum(axis=0)[ends]
    return confidence[ends], accepted / accepted[-1], weighted.ratio(errors, accepted)


def workloads(scored: Scored, weights: np.ndarray, error_rates: Sequence[float]) -> np.ndarray:
    """For each error rate, the least share of slides to review to keep the rest within it."""
    _, accepted, errors = coverage_curve(scored, weights)
    return np.array([1 - (accepted * (errors <= most + 1e-12)).max(axis=0) for most in error_rates])


def paired_differences(
    models: Mapping[str, Scored],
    error_rates: Sequence[float] = ERROR_RATES,
    resamples: int = RESAMPLES,
) -> list[dict[str, Any]]:
    """A row for each pair of models and each metric, with the difference b − a.

    The models must come from `pair`, which puts their slides in one order. Undefined is NaN.
    """
    cohort = next(iter(models.values())).cohort
    loads = [f"Workload at {percent(most)} errors" for most in error_rates]
    labels = headline_labels(cohort.scale) | dict(zip(loads, loads, strict=True))

    def resampled(scored: Scored) -> weighted.Statistics:
        def statistic(weights: np.ndarray) -> weighted.Statistics:
            found = dict(zip(loads, workloads(scored, weights, error_rates), strict=True))
            return found | headline_statistics(scored, weights)

        return weighted.resample(statistic, cohort.patients, resamples)

    gaps = {name: calibration_gaps(scored, resamples) for name, scored in models.items()}
    values = {
        name: resampled(models[name]) | {"ece": abs(gaps[name]).sum(axis=0)} for name in models
    }
    rows = []
    for a, b in combinations(models, 2):
        for key, label in labels.items():
            before, after = values[a][key], values[b][key]
            lows = highs = after - before
            if key == "ece":
                lows, highs = difference_limits(gaps[a], gaps[b])
            row = {"a": a, "b": b, "metric": label, "value_a": before[0], "value_b": after[0]}
            rows.append(row | {"difference": after[0] - before[0]} | _significance(lows, highs))
    return rows


def _significance(lows: np.ndarray, highs: np.ndarray) -> dict[str, float]:
    """A difference's 95% interval and two-sided p-value, from its bounds in each resample."""
    interval = weighted.estimate(lows, highs)["interval"]
    if interval is None:
        return {"low": np.nan, "high": np.nan, "p": np.nan}
    lows, highs = lows[1:].round(12), highs[1:].round(12)
    tail = min((lows <= 0).sum(), (highs >= 0).sum())
    p = min(1, 2 * (tail + 1) / ((~np.isnan(lows)).sum() + 1))
    return {"low": interval[0], "high": interval[1], "p": p}
