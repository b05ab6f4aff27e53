"""A certified confidence threshold: Learn-then-Test (Angelopoulos et al., arXiv:2110.01052)."""

import math

import numpy as np
from scipy.special import bdtr, betaincinv

GRID = np.arange(20) / 20  # fixed before any label is seen
BOUND = 0.95  # the confidence of the upper bound that default thresholds are fitted on
MAX_PATIENTS = 1_000_000


def certify(confidence: np.ndarray, wrong: np.ndarray, alpha: float, delta: float) -> float | None:
    """The lowest confidence threshold whose error rate is shown to be at most `alpha`, or None.

    Give one slide per patient, of those that the other flag rules accept. The guarantee fails for
    at most a share `delta` of cohorts.
    """
    accepted, errors = _counts(confidence, wrong)
    p_values = bdtr(errors, accepted, alpha)
    order = np.argsort(p_values, kind="stable")
    holm = np.logical_and.accumulate(p_values[order] <= delta / np.arange(len(GRID), 0, -1))
    return float(GRID[order[holm].min()]) if holm.any() else None


def fewest_accepted(alpha: float, delta: float) -> int:
    """The fewest patients that can give a certificate: all accepted, and none wrong."""
    return math.ceil(math.log(delta / len(GRID)) / math.log1p(-alpha))


def is_within(accepted: np.ndarray, errors: np.ndarray, alpha: float) -> np.ndarray:
    """Whether the error rate's one-sided Clopper–Pearson bound is at most `alpha`."""
    return betaincinv(errors + 1, np.maximum(accepted - errors, 1e-9), BOUND) <= alpha


def fewest_within(alpha: float) -> int:
    """How many accepted patients, none of them wrong, it takes to satisfy `is_within`."""
    return math.ceil(math.log(1 - BOUND) / math.log1p(-alpha))


def growth_needed(
    confidence: np.ndarray, wrong: np.ndarray, alpha: float, delta: float
) -> float | None:
    """About how many times larger the cohort must be for a certificate, at its present rates.

    None if no threshold would pass with up to MAX_PATIENTS patients.
    """
    accepted, errors = _counts(confidence, wrong)
    factors = np.geomspace(1, MAX_PATIENTS / max(len(confidence), 1), 2000)[1:, None]
    p_values = bdtr(np.ceil(errors * factors), (accepted * factors).astype(int), alpha)
    enough = (p_values <= delta / len(GRID)).any(axis=1)
    return float(factors[enough.argmax(), 0]) if enough.any() else None


def _counts(confidence: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    accepted = confidence >= GRID[:, None]
    return accepted.sum(axis=1), (accepted & wrong).sum(axis=1)
