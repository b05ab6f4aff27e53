"""The grade range: ordinal conformal prediction (Lu et al., arXiv:2207.02238)."""

import math
from collections.abc import Mapping

import numpy as np

from napari_confgrade.confidence.flags import CohortObservations, overrides, passes
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, CLEAR_CONFIDENCE, Policy


def range_scores(p: np.ndarray) -> np.ndarray:
    """Each grade's conformal score, (N, grades): the probability in the range before it joins.

    The range grows from the most probable grade by its more probable neighbour, upwards in a tie.
    """
    rows = np.arange(len(p))
    # A wall at each end, which no grade loses to.
    walled = np.full((len(p), p.shape[1] + 2), -1.0)
    walled[:, 1:-1] = p
    scores = np.zeros_like(walled)
    low = high = walled.argmax(axis=1)
    mass = walled[rows, low]
    for _ in range(p.shape[1] - 1):
        upwards = walled[rows, high + 1] >= walled[rows, low - 1]
        low, high = low - ~upwards, high + upwards
        joining = np.where(upwards, high, low)
        scores[rows, joining] = mass
        mass = mass + walled[rows, joining]
    return scores[:, 1:-1]


def conformal_cut(scores: np.ndarray, coverage: float) -> float | None:
    """The value that a further score stays at or under with probability `coverage` or more.

    None when the scores are too few to give one.
    """
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


def fit_range_cut(p: np.ndarray, truth: np.ndarray, coverage: float) -> float | None:
    """The cut at which ranges hold the true grade of that share of new patients."""
    return conformal_cut(range_scores(p)[np.arange(len(p)), truth], coverage)


def grade_ranges(p: np.ndarray, cut: float | None) -> np.ndarray:
    """Each slide's mildest and worst grade within the cut, (N, 2). No cut spans every grade."""
    inside = range_scores(p) <= (np.inf if cut is None else cut)
    low = inside.argmax(axis=1)
    return np.column_stack([low, low + inside.sum(axis=1) - 1])


def plausible_ranges(
    risks: np.ndarray,
    p: np.ndarray,
    measures: Mapping[str, np.ndarray],
    seen: CohortObservations,
    policy: Policy,
) -> np.ndarray:
    """Each slide's mildest and worst plausible grade, (N, 2).

    The conformal range is right only on average, so it is widened to hold the runner-up if the
    model hesitates, a lesion's worse grade, and every grade if the slide is unfamiliar.
    """
    low, high = grade_ranges(p, policy.range_cut).T
    confident, steady = passes(measures, policy.thresholds)
    confident |= policy.thresholds.confidence == ACCEPT_NOTHING  # no fault of this slide
    clear = confident & steady & (measures["confidence"] >= CLEAR_CONFIDENCE)
    first, second = risks.argsort(axis=1, kind="stable")[:, :2].T
    rival = np.where(clear, first, second)
    low, high = np.minimum(low, rival), np.max([high, rival, seen.focus_grade], axis=0)
    unfamiliar = overrides(risks, seen, policy).unfamiliar
    return np.where(unfamiliar[:, None], [0, p.shape[1] - 1], np.column_stack([low, high]))
