"""The grade range: ordinal conformal prediction (Lu et al., arXiv:2207.02238)."""

import math

import numpy as np


def range_scores(p: np.ndarray) -> np.ndarray:
    """For (N, grades) probabilities, the mass gathered before each grade joins the range.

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
