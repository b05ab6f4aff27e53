"""The grade range: ordinal conformal prediction (Lu et al., arXiv:2207.02238).

On a scale with no order it is a set, to which any class may belong.
"""

import math
from collections.abc import Mapping

import numpy as np

from napari_confgrade.confidence.flags import CohortObservations, overrides, passes
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, CLEAR_CONFIDENCE, Policy


def range_scores(p: np.ndarray, ordered: bool = True) -> np.ndarray:
    """Each grade's conformal score, (N, grades): the probability in the range before it joins.

    The range grows from the most probable grade by its more probable neighbour, upwards in a tie.
    A set grows by the most probable of the other classes.
    """
    if not ordered:
        order = np.argsort(-p, axis=1, kind="stable")
        falling = np.take_along_axis(p, order, axis=1)
        return np.take_along_axis(falling.cumsum(axis=1) - falling, order.argsort(axis=1), axis=1)
    rows = np.arange(len(p))
    # A column of -1 at each end keeps the range from growing past the scale.
    walled = np.pad(p.astype(float), [(0, 0), (1, 1)], constant_values=-1)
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
    """The conformal quantile: a new score is at most this with probability `coverage` or more.

    None when the scores are too few to give one.
    """
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


def fit_range_cut(
    p: np.ndarray, truth: np.ndarray, coverage: float, ordered: bool = True
) -> float | None:
    """The conformal cut at which ranges hold the true grade with probability `coverage`."""
    return conformal_cut(range_scores(p, ordered)[np.arange(len(p)), truth], coverage)


def grades_within(p: np.ndarray, cut: float | None, ordered: bool = True) -> np.ndarray:
    """A mask of each slide's grades within the cut, (N, grades). No cut spans every grade."""
    return range_scores(p, ordered) <= (np.inf if cut is None else cut)


def ends(plausible: np.ndarray) -> np.ndarray:
    """The first and last grade in each row of an (N, grades) mask, as (N, 2)."""
    last = plausible.shape[1] - 1 - plausible[:, ::-1].argmax(axis=1)
    return np.column_stack([plausible.argmax(axis=1), last])


def plausible_grades(
    risks: np.ndarray,
    p: np.ndarray,
    measures: Mapping[str, np.ndarray],
    seen: CohortObservations,
    policy: Policy,
    ordered: bool = True,
) -> np.ndarray:
    """A mask of each slide's plausible grades, (N, grades). On an ordered scale it has no gap.

    The conformal range is right only on average, so it is widened to hold the runner-up if the
    model hesitates, a lesion's worse grade, and every grade if the slide is unfamiliar.
    """
    plausible, grades = grades_within(p, policy.range_cut, ordered), np.arange(p.shape[1])
    confident, steady = passes(measures, policy.thresholds)
    confident |= policy.thresholds.confidence == ACCEPT_NOTHING  # no fault of this slide
    clear = confident & steady & (measures["confidence"] >= CLEAR_CONFIDENCE)
    first, second = risks.argsort(axis=1, kind="stable")[:, :2].T
    plausible |= grades == np.where(clear, first, second)[:, None]
    plausible |= (grades == seen.focus_grade[:, None]) & (seen.focus_grade > first)[:, None]
    plausible |= overrides(risks, seen, policy).unfamiliar[:, None]
    low, high = ends(plausible).T[..., None]
    return (low <= grades) & (grades <= high) if ordered else plausible
