"""The figures of a diagnostic test: sensitivity, specificity, predictive values, and ruling out."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import rate

SENSITIVITIES = 0.95, 0.99


class BinaryTask(NamedTuple):
    """A yes-or-no question about each slide: the truth, the model's answer, and its probability."""

    name: str
    present: np.ndarray
    called: np.ndarray
    probability: np.ndarray


def binary_tasks(scored: Scored) -> Iterator[BinaryTask]:
    """Each "grade k or worse", or each class against the rest on a scale with no order."""
    scale = scored.cohort.scale
    for k in range(scale.ordered, len(scale)):
        grades = range(k, len(scale)) if scale.ordered else [k]
        yield BinaryTask(
            scale.grades[k] + " or worse" * (len(grades) > 1),
            np.isin(scored.cohort.truth, grades),
            np.isin(scored.grades, grades),
            scored.probabilities[:, grades].sum(axis=1),
        )


def clinical_figures(scored: Scored) -> list[dict[str, Any]]:
    """For each finding, the predicted grade's sensitivity and other rates, for metrics.json."""
    patients = scored.cohort.patients
    return [
        {
            "finding": name,
            "sensitivity": rate(called, present, patients),
            "specificity": rate(~called, ~present, patients),
            "ppv": rate(present, called, patients),
            "npv": rate(~present, ~called, patients),
            "ruled_out": [ruled_out(p, present, patients, level) for level in SENSITIVITIES],
        }
        for name, present, called, p in binary_tasks(scored)
    ]


def ruled_out(
    scores: np.ndarray, present: np.ndarray, patients: np.ndarray, sensitivity: float
) -> dict[str, Any]:
    """The share of slides that score below the highest threshold that has this sensitivity.

    The threshold is an extreme quantile of the positive slides, for which a bootstrap is unsound.
    So the interval comes from that quantile's exact interval, and starts at 0 where the positive
    patients are too few to show the sensitivity at all.
    """
    found = {"sensitivity": sensitivity, "threshold": None, "value": None, "interval": None}
    if present.all() or not present.any():
        return found
    ordered, count = np.sort(scores[present]), len(np.unique(patients[present]))

    def share_below(threshold: float) -> Any:
        return rate(scores < threshold, np.ones_like(present), patients)

    threshold = ordered[math.floor(round((1 - sensitivity) * len(ordered), 9))]
    # How many of the positive patients may lie below the true threshold, as a number of slides.
    fewest, most = binom.ppf([0.025, 0.975], count, 1 - sensitivity) * len(ordered) / count
    bounds = np.r_[-np.inf, ordered, np.inf]
    low, high = bounds[math.floor(fewest)], bounds[math.ceil(most) + 1]
    interval = share_below(low).interval[0], share_below(high).interval[1]
    value = share_below(threshold).value
    return found | {"threshold": threshold, "value": value, "interval": interval}
