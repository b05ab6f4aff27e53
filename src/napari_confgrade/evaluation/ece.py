"""Intervals for the expected calibration error (ECE), and for a difference between two.

ECE sums the absolute gaps between probability and outcome in ten bins. Noise inflates a small gap,
so a percentile bootstrap lies too high, most of all for a well calibrated model. Here each resample
gives a low value, which allows for the most inflation that is plausible, and a high value, which
allows for none. An interval runs from the lows' 2.5th percentile to the highs' 97.5th.
"""

import numpy as np

from napari_confgrade.confidence.calibration import BINS, calibration_bins
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.evaluation import weighted

_STANDARD_ERRORS = 2  # by which a bin's true gap may be smaller than the one observed


def calibration_gaps(scored: Scored, resamples: int) -> np.ndarray:
    """Each bin's signed part of the ECE, as (bins, 1 + resamples); column 0 is the cohort's own."""
    probability = scored.probabilities.max(axis=1)
    in_bin = calibration_bins(probability) == np.arange(BINS)[:, None]
    gaps = in_bin * (probability - ~scored.wrong)

    def statistic(weights: np.ndarray) -> weighted.Statistics:
        return {"gaps": weighted.mean(gaps, weights)}

    return weighted.resample(statistic, scored.cohort.patients, resamples)["gaps"]


def ece_limits(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A low and a high ECE for each column of `gaps`: the low one discounts inflation by noise."""
    observed = gaps[:, :1]
    noise, signs, ece = gaps - observed, np.sign(observed), abs(observed).sum()
    least = (abs(observed) - _STANDARD_ERRORS * noise.std(axis=1, keepdims=True)).clip(0)
    inflation = (abs(least + signs * noise) - least).sum(axis=0)
    return ece - inflation, ece - (signs * noise).sum(axis=0)


def difference_limits(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `ece_limits`, for one model's ECE minus another's (b − a), from their paired gaps."""
    (low_a, high_a), (low_b, high_b) = ece_limits(a), ece_limits(b)
    # Two ECEs differ by no more than their gaps do, so alike models get a narrow interval.
    apart = b - a
    most = abs(apart[:, :1]).sum() + abs(apart - apart[:, :1]).sum(axis=0)
    return np.maximum(low_b - high_a, -most), np.minimum(high_b - low_a, most)
